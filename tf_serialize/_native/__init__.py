"""The C functions of cc/capi, through ctypes."""

# The libraries must be chosen before anything is deflated or inflated.
from tf_serialize._native import deflate  # noqa: F401
