"""The library's C functions, through ctypes. cc/ops/*_exports.cc is the other side."""
