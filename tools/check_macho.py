"""Checks the two libraries of a build for macOS. Its argument is the folder that holds them."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from macholib import mach_o
from macholib.MachO import MachO
from macholib.SymbolTable import SymbolTable

CC = Path(__file__).parents[1] / "cc"
SYSTEM_LIBRARIES = {"libSystem.B.dylib", "libc++.1.dylib", "libz.1.dylib"}
# Zig's linker exports these from every library.
LINKER_SYMBOLS = {"__dso_handle", "_mh_dylib_header"}


def names_in(pattern: str, files: str) -> set[str]:
    return {name for path in CC.glob(files) for name in re.findall(pattern, path.read_text())}


def require_same(path: Path, what: str, found: set[str], expected: set[str]) -> None:
    if found != expected:
        extra, lacking = sorted(found - expected), sorted(expected - found)
        sys.exit(f"{path} has the wrong {what}.\nToo many: {extra}\nLacking: {lacking}")


def check(path: Path, exports: set[str], unresolved: set[str]) -> None:
    """Exits unless this is an arm64 library that exports, and leaves open, just these functions."""
    file = MachO(str(path))
    kinds = {
        f"{mach_o.CPU_TYPE_NAMES[part.header.cputype]} {part.filetype}" for part in file.headers
    }
    require_same(path, "architecture", kinds, {"ARM64 dylib"})
    libraries = {Path(name).name for _, _, name in file.headers[0].walkRelocatables()}
    require_same(path, "libraries", libraries, SYSTEM_LIBRARIES)

    # Mach-O puts an underscore before each name.
    symbols = SymbolTable(file)
    defined = {name.decode()[1:] for _, name in symbols.extdefsyms} - LINKER_SYMBOLS
    require_same(path, "exports", defined, exports)
    # An import that the linker has found has the number of its library, counted from 1.
    left_open = {
        name.decode()[1:]
        for symbol, name in symbols.undefsyms
        if not 1 <= (symbol.n_desc >> 8 & 0xFF) <= len(libraries)
    }
    require_same(path, "unresolved symbols", left_open, unresolved)
    print(f"{path.name}: arm64, {len(defined)} exported, {len(left_open)} left to TensorFlow")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    c_functions = names_in(r"TFS_EXPORT [^(]*?\b(tfs_\w+)\(", "capi/*.cc")
    check(folder / "libtf_serialize_core.so", c_functions, unresolved=set())
    tensorflow_functions = names_in(r"\b(TF_\w+)\(", "ops/c_api.h")
    check(folder / "libtf_serialize.so", {"tfs_use_registry"}, tensorflow_functions)
