"""The package from real R, through reticulate."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import reference

ROOT = Path(__file__).parents[1]
RSCRIPT = os.environ.get("TFS_RSCRIPT") or shutil.which("Rscript")
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not RSCRIPT, reason="needs R")]

SETUP = """
tfs <- reticulate::import("tf_serialize")
source(file.path(dirname(tfs$`__file__`), "frames.R"))
"""


@pytest.fixture
def run_r(tmp_path):
    def run(code):
        (tmp_path / "script.R").write_text(code)
        env = os.environ | {"RETICULATE_PYTHON": sys.executable, "LC_ALL": "C.UTF-8"}
        result = subprocess.run(
            [RSCRIPT, "script.R"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_example(run_r):
    output = run_r((ROOT / "examples/signals.R").read_text())
    assert re.search(r"(?s)200 signals of 1 to 50 .*levels: square sine.*shape 32 \d+", output)


def test_the_page(run_r, tmp_path):
    run_r("".join(re.findall(r"^```r\n(.*?)^```", (ROOT / "docs/r.md").read_text(), re.S | re.M)))
    assert len(list(tmp_path.glob("signals/part-*"))) == 2


def test_what_r_has_and_python_lacks(run_r, tmp_path):
    run_r(
        SETUP
        + """
        data <- data.frame(
          count = c(1L, NA, 3L), flag = c(NA, TRUE, FALSE),
          kind = factor(c("b", "b", NA), c("z", "b")),
          name = c("NA", NA, "é"), size = c(0.5, NA, Inf)
        )
        data$wave <- list(c(1.5, 2.5), 3, NULL)
        tfs$write(tfs_table(data), "all.tfrecord", encodings = "list")
        stopifnot(identical(tfs_frame("all.tfrecord"), data))

        one <- list(grid = matrix(1:2, 1), nan = NaN, only = factor("a"), text = "t", x = list(3))
        tfs$write(tfs_table(one), "one", encodings = "list")
        back <- as.list(tfs_frame("one"))
        stopifnot(identical(back, replace(one, "grid", list(list(1:2)))))

        exact <- data.frame(x = c(1234567.89, NA, 0.1))
        exact$wave <- list(c(pi, 1 / 3), NULL, 2^53 - 1)
        tfs$write(tfs_table(exact), "exact")
        stopifnot(identical(tfs_frame("exact")[names(exact)], exact))

        stopifnot(identical(tfs$Reader("all.tfrecord")[2L]$name, "é"))
        chat <- list(list(role = "user", content = "é"), list(role = "tool", content = "b"))
        rows <- list(list(id = 1L, chat = chat, any = list(a = 1L)))
        tfs$write(rows, "chats", schema = list(any = "json"))
        stopifnot(identical(tfs$Reader("chats")[0L]$chat, chat))
        stopifnot(identical(tfs_frame("chats")$chat[[1]], chat))
        stopifnot(identical(tfs_frame("chats")$any, '{"a":1}'))

        failure <- tryCatch(tfs_table(list(day = Sys.Date())), error = conditionMessage)
        stopifnot(grepl("'day' holds Date", failure))
        """
    )
    assert reference.stock_records(tmp_path / "all.tfrecord") == [
        reference.example({"count": 1, "kind": 1, "name": b"NA", "size": 0.5, "wave": [1.5, 2.5]}),
        reference.example({"flag": 1, "kind": 1, "wave": [3.0]}),
        reference.example({"count": 3, "flag": 0, "name": "é".encode(), "size": float("inf")}),
    ]
