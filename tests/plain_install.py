"""Uses the package as someone does who has installed no extra. Run it in an empty folder.

It needs nothing but the package's own dependencies, so tools/test-install runs it in a fresh
environment. test_install.py runs it with the other packages hidden.
"""

import contextlib
import datetime
import io
import json
import pydoc
import tarfile
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

import tf_serialize as tfs
from tf_serialize._cli import main

COLUMNS = {"i": [0, 1, 2], "s": ["a", "b", "c"]}
ROWS = pa.table(COLUMNS).to_pylist()


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(arguments) == 0, arguments
    return printed.getvalue()


def written(source, **options):
    tfs.write(source, "out", overwrite=True, sync=False, **options)
    return tfs.Reader("out")


def refusal(action):
    try:
        action()
    except (ImportError, AttributeError) as error:
        return str(error)
    raise AssertionError("it did not fail")


def check_every_file_format():
    table, csv = pa.table(COLUMNS), "i,s\n0,a\n1,b\n2,c\n"
    pa.parquet.write_table(table, "t.parquet")
    pa.feather.write_feather(table, "t.arrow")
    np.savez("t.npz", **COLUMNS)
    Path("t.csv").write_text(csv)
    with pa.output_stream("t.jsonl.zst") as file:
        file.write("\n".join(map(json.dumps, ROWS)).encode())
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", csv)
    tfs.write(ROWS, "t.tfrecord.gz")
    files = ["t.parquet", "t.arrow", "t.npz", "t.csv", "t.jsonl.zst", "t.zip", "t.tfrecord.gz"]
    for source in [table, *files]:
        assert written(source).to_arrow().to_pydict() == COLUMNS, source

    Path("a.txt").write_text("one\ntwo\n")
    assert list(written("a.txt", text="lines")) == [{"text": "one"}, {"text": "two"}]
    with tarfile.open("t.tar", "w") as archive:
        archive.add("a.txt")
    assert written("t.tar")[0]["txt"] == "one\ntwo\n"
    Path("photos").mkdir()
    Path("photos/a.png").write_bytes(b"\x89PNG")
    Path("photos/metadata.csv").write_text("file_name,stars\na.png,4\n")
    assert written("photos")[0]["stars"] == 4


def check_time_zones_and_dtypes():
    noon = datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.timezone.utc)
    Path("zones.csv").write_text("t\n2024-07-01 14:00:00+02:00\n2024-07-01T12:00:00Z\n")
    Path("named.csv").write_text("t\n2024-07-01 14:00:00 Europe/Paris\n2024-07-01 12:00:00 UTC\n")
    paris = pa.table({"t": pa.array([noon, noon], pa.timestamp("us", "Europe/Paris"))})
    typed = {"csv_options": {"types": {"t": "TIMESTAMPTZ"}}}
    for source, options in [("zones.csv", {}), ("named.csv", typed), (paris, {})]:
        assert written(source, **options).to_arrow()["t"].to_pylist() == [noon, noon], source
    assert written({"h": np.array([1.5], ml_dtypes.bfloat16)})[0]["h"] == 1.5
    assert written(ROWS, schema={"i": pa.float32()})[:]["i"].dtype == np.float32


def check_views_and_the_loader():
    reader = written({"x": np.arange(24).reshape(6, 4)}, shuffle=True)
    loader = tfs.Loader(reader.windows("x", 2), 5, shuffle=True)
    assert sorted(np.concatenate([batch["x"] for batch in loader]).ravel()) == list(range(24))


def check_the_commands():
    command("convert", "t.csv", "shards", "--num-shards", "2", "--compression", "gzip")
    assert "OK: 3 records" in command("verify", "shards")
    assert "had an index" in command("index", "shards")
    assert json.loads(command("inspect", "shards", "--row", "1", "--json"))["s"] == ["b"]
    assert "tf.io.parse_example" in command("inspect", "shards", "--code")
    command("convert", "shards", "back.parquet")
    assert pa.parquet.read_table("back.parquet").to_pydict() == COLUMNS


def check_that_the_package_can_be_explored():
    names = {}
    exec("from tf_serialize import *", names)
    assert names.keys() >= set(tfs.__all__)
    assert all(hasattr(tfs, name) for name in dir(tfs))
    assert not any(hasattr(tfs, name) for name in ("tfds", "spark", "misspelt"))
    assert not isinstance(1, tfs.Masked)
    assert "Writes data as TFRecord files" in pydoc.render_doc(tfs)
    assert "[tensorflow]" in pydoc.render_doc(tfs.serialize_example)


def check_that_each_refusal_names_its_extra():
    reader = written(ROWS)
    schema = tfs.Schema.from_json(reader.schema.to_json())
    for action in [
        lambda: tfs.serialize_example(COLUMNS),
        lambda: tfs.serialize_single_example(ROWS[0]),
        lambda: tfs.serialize_sequence_example({}, COLUMNS),
        lambda: tfs.serialize_single_sequence_example({}, COLUMNS),
        lambda: tfs.Masked([1], [True]),
        lambda: tfs.read("out"),
        lambda: tfs.write_to("other"),
        lambda: tfs.Schema.from_spec({}),
        lambda: schema.serialize(COLUMNS),
        lambda: schema.parse([b""]),
        schema.feature_spec,
        reader.dataset,
    ]:
        assert "[tensorflow]" in refusal(action)
    for extra in ("tfds", "spark"):
        for code in (f"tfs.{extra}.write", f"from tf_serialize import {extra}"):
            assert f"[{extra}]" in refusal(lambda code=code: exec(code, {"tfs": tfs}))
    assert "[image]" in refusal(lambda: tfs.Image()(b""))
    assert "[audio]" in refusal(lambda: tfs.Audio()(b""))


if __name__ == "__main__":
    check_every_file_format()
    check_time_zones_and_dtypes()
    check_views_and_the_loader()
    check_the_commands()
    check_that_the_package_can_be_explored()
    check_that_each_refusal_names_its_extra()
