"""Stands in for bazel_skylib."""

def bzl_library(name, srcs = [], **_kwargs):
    native.filegroup(name = name, srcs = srcs)
