"""All that the package needs of the operating system beyond POSIX.

This is Python's face of cc/base/system.h, and it takes the side that the library was built with.
"""

from __future__ import annotations

import ctypes
import os
import resource
import tempfile
from ctypes import POINTER, c_bool, c_char_p, c_int, c_uint64
from typing import IO

from tf_serialize._native.library import declare, fallible

IS_PORTABLE: bool = declare("tfs_is_portable", c_bool)()
# The most bytes to ask of one read, as kMaxTransferBytes.
MAX_TRANSFER_BYTES = 0x7FFFF000
# macOS reports no hard limit on open files, but promises only this many.
_OPEN_MAX = 10240

_libc = ctypes.CDLL(None, use_errno=True)
_sync_file = fallible("tfs_sync_file", c_int, c_char_p)
_ignores_case = declare("tfs_ignores_case", c_bool, c_char_p)
_acl_readers = fallible("tfs_acl_readers", c_char_p, POINTER(c_uint64))
_drop_unlimited_acl = declare("tfs_drop_unlimited_acl", c_bool, c_char_p)


def sync(path: str) -> None:
    """Waits until a file or a folder is on the disk. On macOS, `os.fsync` does not."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync_file(descriptor, os.fsencode(path))
    finally:
        os.close(descriptor)


def ignores_case(folder: str) -> bool:
    """Returns whether names that differ only in case mean the same file in this folder."""
    return bool(_ignores_case(os.fsencode(folder)))


def acl_readers(path: str) -> int:
    """Returns a number that is the same for files whose ACLs let the same people read."""
    _acl_readers(os.fsencode(path), digest := c_uint64())
    return digest.value


def drop_unlimited_acl(path: str) -> bool:
    """Removes an ACL that the mode does not limit. Returns False where ACLs are not like that."""
    return bool(_drop_unlimited_acl(os.fsencode(path)))


def copy_attributes(source: str, target: str) -> bool:
    """Gives `target` the extended attributes and ACLs of `source`. Returns whether it could."""
    if IS_PORTABLE:
        return False

    def attributes(path: str) -> dict[str, bytes]:
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}

    wanted, present = attributes(source), attributes(target)
    for name in present.keys() - wanted:
        os.removexattr(target, name)
    for name, value in wanted.items() - present.items():
        os.setxattr(target, name, value)
    return attributes(target) == wanted


def unnamed_file() -> IO[bytes]:
    """Opens a new file that has a descriptor and no name. On Linux, it is in memory."""
    if IS_PORTABLE:
        return tempfile.TemporaryFile()
    # Conda's builds of Python lack `os.memfd_create`. The 1 is MFD_CLOEXEC.
    descriptor = _libc.memfd_create(b"tf_serialize", 1)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "w+b")


def num_open_files() -> int:
    """Returns how many descriptors the process has open."""
    return len(os.listdir("/dev/fd" if IS_PORTABLE else "/proc/self/fd"))


def max_open_files() -> int:
    """Returns how far the process may raise its limit on open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(soft, _OPEN_MAX) if hard == resource.RLIM_INFINITY else hard
