"""Stands in for rules_cc, with Bazel's built-in rules."""

cc_library = native.cc_library
cc_toolchain = native.cc_toolchain
cc_toolchain_suite = native.cc_toolchain_suite
