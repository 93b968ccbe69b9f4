"""The compiled library as a binary: its declarations, symbols and loading."""

import shutil
import subprocess
from pathlib import Path

import pytest
import reference
import tensorflow as tf

import tf_serialize as tfs
from tf_serialize._native import library as _library

ROOT = Path(__file__).parents[1]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_declarations_agree_with_tensorflows_headers():
    source = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_tstring.h"
#define TFS_HAVE_TENSORFLOW_HEADERS
#include "cc/ops/c_api.h"
#include "cc/example/column.h"
static_assert(sizeof(TF_TString) == 24 && sizeof(TF_Bool) == 1);
static_assert(sizeof(TF_Code) == 4 && sizeof(TF_DataType) == 4 && TF_OK == 0);
"""
    names = {"FLOAT": "Float32", "DOUBLE": "Float64", "HALF": "Float16", "BFLOAT16": "BFloat16"}
    for name in ["Bool", "String", "Complex64", "Complex128"]:
        names[name.upper()] = name
    for name in [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]:
        names[name.upper()] = name
    for theirs, ours in names.items():
        source += f"static_assert(TF_{theirs} == int(tfs::ValueType::k{ours}));\n"
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}", f"-I{tf.sysconfig.get_include()}"]
    result = subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


CORE = Path(tfs.library_path()).with_name("libtf_serialize_core.so")


@pytest.mark.parametrize("library", [tfs.library_path(), CORE], ids=["ops", "core"])
def test_only_our_functions_are_exported(library):
    symbols = output_of("nm", "-D", "--defined-only", "--format=posix", library)
    names = [line.split()[0] for line in symbols.splitlines()]
    assert names and all(name.startswith("tfs_") for name in names)


def test_library_needs_no_cxx_symbol_of_tensorflow_and_has_no_runpath():
    needed = output_of("nm", "-D", "--undefined-only", "--demangle", tfs.library_path())
    assert "TF_GetInput" in needed
    assert not any(space in needed for space in ("tensorflow::", "tsl::", "absl::", "protobuf"))
    dynamic = output_of("readelf", "-d", tfs.library_path())
    assert "libtensorflow_framework.so.2" in dynamic
    assert "RUNPATH" not in dynamic and "RPATH" not in dynamic


def test_neither_library_needs_the_other_and_the_core_needs_no_tensorflow():
    assert "libtf_serialize" not in output_of("readelf", "-d", tfs.library_path())
    assert "tensorflow" not in output_of("readelf", "-d", CORE)
    assert "TF_" not in output_of("nm", "-D", "--undefined-only", CORE)


def test_the_best_vector_path_is_chosen():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "vbmi2": {"avx512_vbmi2", "avx512vbmi", "avx512bw", "avx512vl", "avx512cd", "bmi2"},
        "avx2": {"avx2", "bmi2"},
        "portable": set(),
    }
    assert _library.vector_path() == next(path for path in needs if needs[path] <= flags)


@pytest.mark.parametrize(("content", "message"), [(None, "make build"), (b"junk", "too short")])
@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("libtf_serialize_core.so", "tf_serialize"),
        ("libtf_serialize.so", "tf_serialize, tensorflow"),
    ],
)
@pytest.mark.heavy
def test_a_library_that_cannot_load_says_why(tmp_path, content, message, name, modules):
    package = shutil.copytree(Path(tfs.__file__).parent, tmp_path / "tf_serialize")
    (package / name).unlink()
    if content:
        (package / name).write_bytes(content)
    result = reference.run_python(f"import {modules}", check=False, cwd=tmp_path)
    error = result.stderr.rpartition("ImportError")[2]
    assert message in error and "pip" in error
