"""Runs examples/, and the code in the README and the docs."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._columns import ragged
from tf_serialize._read import schema
from tf_serialize._tf import serialize

ROOT = Path(__file__).parents[1]
heavy = pytest.mark.heavy


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demo", r"(?s)vector path: \w+(.*every value checked){3}.*uint8 \(1797, 8, 8\)"),
        ("cache_a_map", r"(?s)first run: sum (\d+) .*second run: sum \1 "),
        ("detection_records", r"class/label': \[\[\], \[1\], \[2, 1\]\]"),
        pytest.param("signals", r"accuracy: (0\.9|1\.0)", marks=heavy),
        pytest.param("chess", r"positions/s; Python generator: .* times", marks=heavy),
        pytest.param("huggingface_images", r"accuracy: (0\.9|1\.0)", marks=heavy),
        pytest.param(
            "image_folder",
            r"(?s)train.*1,61\d records.*validation.*1[78]\d records.*accuracy: (0\.9|1\.0)",
            marks=heavy,
        ),
        pytest.param("audio_tfds", r"windows: \(90, 2000\), labels: \(90,\)", marks=heavy),
    ],
)
def test_example(fork, name, expected):
    code = "import runpy; runpy.run_path(sys.argv[1])"
    if "tfds" in name:
        offline = (
            "from tensorflow_datasets.core.utils import gcs_utils as g; g._is_gcs_disabled = True"
        )
        code = f"{offline}; {code}"
    result = fork(code, ROOT / "examples" / f"{name}.py")
    assert result.status == 0 and re.search(expected, result.stdout), result


@heavy
def test_the_example_of_chats(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    printed = reference.run_python(code, str(ROOT / "examples/chat_tuning.py")).stdout
    first, last = map(float, re.findall(r"\d\.\d\d", printed))
    assert "In 25 steps" in printed and last < 0.7 * first


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[heavy] * (page.name == "scaling.md"))
        for page in PAGES
        if blocks_of(page)
    ],
)
def test_code_in_the_docs(page, tmp_path, fork):
    """A page's blocks run in order, in one process and one empty folder."""
    lines = [f"os.chdir({str(tmp_path)!r})", "from tf_serialize._cli import main"]
    if page.name == "scaling.md":
        lines.append("from tensorflow_datasets.core.utils import gcs_utils as g")
        lines.append("g._is_gcs_disabled = True; os.environ['SPARK_LOCAL_IP'] = '127.0.0.1'")
        lines.append("os.environ['PYSPARK_PYTHON'] = sys.executable")
    for language, text in blocks_of(page):
        commands = re.findall(r"^\$ tf-serialize (.*)", text, re.M)
        checks = [
            f"assert main({shlex.split(command, comments=True)}) == 0" for command in commands
        ]
        lines += [text] if language == "python" else checks
    result = fork("\n".join(lines))
    assert result.status == 0, result.stderr


@pytest.mark.parametrize("module", [ragged, serialize, schema])
def test_docstrings(module):
    failed, attempted = doctest.testmod(module, extraglobs={"tf": tf})
    assert attempted and not failed


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    assert {name for name in dir(tfs) if not name.startswith("_")} - {"tfds", "spark"} == {
        *tfs.__all__
    }
    assert all(f"`{name}" in reference for name in tfs.__all__)
