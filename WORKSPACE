workspace(name = "tf_serialize")

# Bazel's own tools load these three. The stand-ins hold the few names that they use, so that a
# build downloads nothing.
[local_repository(
    name = name,
    path = "tools/bazel/" + name,
) for name in [
    "bazel_skylib",
    "rules_cc",
    "rules_python",
]]
