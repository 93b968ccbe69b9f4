"""The package's layers, and what works where TensorFlow cannot be imported."""

import ast
import graphlib
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference

import tf_serialize as tfs

PACKAGE = Path(tfs.__file__).parent
# From the bottom up. A layer may import those in earlier rows, but not its neighbours.
LAYERS = [
    ["_base"],
    ["_schema"],
    ["_native"],
    ["_fs", "_decoders"],
    ["_format", "_columns"],
    ["_commit", "_tfds_folder"],
    ["_find"],
    ["_sources"],
    ["_tf"],
    ["_read"],
    ["_write"],
    ["_cli", "spark", "tfds"],
    ["__init__"],
]
CC_LAYERS = [
    ["base"],
    ["io", "image"],
    ["compress"],
    ["example"],
    ["frame"],
    ["write", "read", "arrow"],
    ["registry", "view"],
    ["ops", "capi"],
]


def heights(layers):
    return {name: height for height, row in enumerate(layers) for name in row}


def imported_by(path):
    """Yields each name that a module imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (module + alias.name for alias in node.names)


def imports():
    """Yields each module's layer with each name that it imports."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        yield from ((layer, name.split(".")) for name in imported_by(path))


@pytest.mark.parametrize("package", [name for row in LAYERS[:-1] for name in row])
def test_no_package_has_a_circle_of_imports(package):
    def name_of(path):
        return ".".join(path.relative_to(PACKAGE.parent).parts).removesuffix(".py")

    paths = {name_of(p).removesuffix(".__init__"): p for p in (PACKAGE / package).rglob("*.py")}
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_by(path)}
        for module, path in paths.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_point_down_only():
    height = heights(LAYERS)
    edges = {(layer, name[1]) for layer, name in imports() if name[0] == "tf_serialize"}
    assert {layer for edge in edges for layer in edge} == set(height)
    assert not [(a, b) for a, b in edges if a != b and height[a] <= height[b]]


def test_includes_point_down_only():
    height = heights(CC_LAYERS)
    edges = {
        (path.parent.name, included)
        for path in Path(__file__).parents[1].glob("cc/*/*")
        if not path.stem.endswith(("_test", "_fuzz", "_testing"))
        for included in re.findall(r'#include "cc/(\w+)/', path.read_text())
    }
    assert {layer for layer, _ in edges} == set(height)
    assert not [(a, b) for a, b in edges if a != b and height[a] <= height[b]]


def test_only_one_layer_and_the_tfds_integration_import_tensorflow():
    assert {layer for layer, name in imports() if name[0].startswith("tensorflow")} == {
        "_tf",
        "tfds",
    }


def test_importing_the_package_imports_nothing_large():
    code = "import sys, tf_serialize as tfs; tfs.Loader; print(*sys.modules)"
    large = {"tensorflow", "keras", "torch", "jax", "pyarrow", "duckdb", "pandas", "PIL"}
    assert not large & set(reference.run_python(code).stdout.split())


def test_no_other_module_reaches_into_a_schema():
    users = [path for path in PACKAGE.rglob("*.py") if "._record_type" in path.read_text()]
    assert users == [PACKAGE / "_read/schema.py"]


WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import numpy as np, pyarrow as pa, tf_serialize as tfs
from tf_serialize._cli import main
data = {"i": np.arange(3), "s": np.array(["a", "b", "c"])}
sources = [data, pa.table(data), "t.parquet", "t.csv", "t.npz", "foreign.gz"]
for number, source in enumerate(sources):
    tfs.write(source, f"{number}.tfrecord")
assert main(["convert", "t.parquet", "dealt", "--num-shards", "2", "--compression", "gzip"]) == 0
assert main(["convert", "dealt", "6.tfrecord"]) == main(["verify", "dealt"]) == 0
assert main(["inspect", "dealt"]) == main(["inspect", "dealt", "--code"]) == 0
assert main(["convert", "dealt", "x.parquet"]) == main(["inspect", "dealt", "--row", "1"]) == 0
reader = tfs.Reader("dealt")
assert reader[2]["s"] == "c" and len(next(reader.batches(9, shuffle=True))["i"]) == 3
print("=====")
assert main(["inspect", "dealt", "--json"]) == 0
"""


def test_sources_and_commands_without_tensorflow(tmp_path):
    data = {"i": np.arange(3), "s": ["a", "b", "c"]}
    pq.write_table(pa.table(data), tmp_path / "t.parquet")
    (tmp_path / "t.csv").write_text("i,s\n0,a\n1,b\n2,c\n")
    np.savez(tmp_path / "t.npz", **data)
    reference.stock_write(tmp_path / "foreign.gz", reference.examples(data), "GZIP")
    printed = reference.run_python(WITHOUT_TENSORFLOW, cwd=tmp_path).stdout
    for number in range(7):
        assert reference.stock_records(tmp_path / f"{number}.tfrecord") == reference.examples(data)
    shown = json.loads(printed.partition("=====")[2])["first_records"]
    assert shown == [{"i": [i], "s": [s]} for i, s in enumerate("abc")]
