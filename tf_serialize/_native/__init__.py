"""The C functions of cc/capi, through ctypes."""
