# Sources are found by the same patterns as in setup.py, so neither build has a list to forget.
# This build is for Linux. On macOS, use setup.py.

NOT_LIBRARY = [
    "cc/*/*_fuzz.cc",
    "cc/*/*_test.cc",
    "cc/*/*_testing.h",
]

FRONT_ENDS = [
    "cc/capi/*",
    "cc/ops/*",
]

TENSORFLOW_SONAMES = [
    "libtensorflow_framework.so.2",
    "libtensorflow_cc.so.2",
]

# Everything that knows nothing of TensorFlow or of Python.
cc_library(
    name = "core",
    srcs = glob(
        ["cc/*/*.cc"],
        exclude = NOT_LIBRARY + FRONT_ENDS,
    ),
    hdrs = glob(
        ["cc/*/*.h"],
        exclude = NOT_LIBRARY + FRONT_ENDS,
    ),
    copts = ["-fvisibility=hidden"],
    linkopts = [
        "-pthread",
        "-Wl,--no-as-needed",
        "-lz",
    ],
    linkstatic = True,
)

# The C functions that Python calls.
cc_binary(
    name = "libtf_serialize_core.so",
    srcs = glob(["cc/capi/*"]),
    additional_linker_inputs = ["cc/exports.lds"],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--version-script=$(location cc/exports.lds)"],
    linkshared = True,
    deps = [":core"],
)

# Linking to empty libraries of these names makes the loader use the ones that TensorFlow has
# loaded, whatever their version.
[cc_binary(
    name = soname,
    linkopts = ["-Wl,-soname," + soname],
    linkshared = True,
) for soname in TENSORFLOW_SONAMES]

# The ops. They have their own copy of the core, so a host can load this file alone.
cc_binary(
    name = "libtf_serialize.so",
    srcs = glob(
        ["cc/ops/*"],
        exclude = NOT_LIBRARY,
    ),
    additional_linker_inputs = ["cc/exports.lds"] + TENSORFLOW_SONAMES,
    copts = ["-fvisibility=hidden"],
    linkopts = [
        "-Wl,--version-script=$(location cc/exports.lds)",
        "-Wl,--no-as-needed",
        "-lz",
    ] + ["$(location %s)" % soname for soname in TENSORFLOW_SONAMES],
    linkshared = True,
    deps = [":core"],
)

[cc_test(
    name = source[len("cc/"):-len(".cc")],
    size = "small",
    srcs = [source] + glob(["cc/*/*_testing.h"]),
    linkopts = [
        "-lgtest",
        "-lgtest_main",
    ],
    deps = [":core"],
) for source in glob(["cc/*/*_test.cc"])]
