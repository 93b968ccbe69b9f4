"""Stands in for rules_python. Bazel builds no Python here."""

def _placeholder(name, **_kwargs):
    native.filegroup(name = name)

py_binary = _placeholder
py_runtime_pair = _placeholder
py_test = _placeholder
