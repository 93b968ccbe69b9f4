"""Builds the two libraries with nothing but a C++17 compiler. BUILD does the same for Bazel."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from platform import machine

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

COMPILE_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-I."]
# A fused multiply-add rounds once, so a CPU that has it would compute other bytes.
COMPILE_FLAGS += ["-ffp-contract=off"]
# Objects outlast pip's temporary folder here, so the next build compiles only what has changed.
OBJECTS = Path("build/objects")
# TFS_PORTABLE=1 selects the portable side of this file on Linux too.
SEAM = "cc/base/system.cc"
VERSION_SCRIPT = "cc/exports.lds"
# Linking to empty libraries of these names makes the loader use the ones that TensorFlow has
# loaded, whatever their version.
TENSORFLOW_SONAMES = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]

# This is the platform to build for, which _PYTHON_HOST_PLATFORM sets in a cross-build.
IS_MACOS = sysconfig.get_platform().startswith("macosx")
# The oldest macOS that TensorFlow's wheels for Apple silicon run on.
MACOS_VERSION = os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", "12.0") if IS_MACOS else ""


def words_of(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable, default))


def library_files(suffix: str, without: str = "") -> list[str]:
    return sorted(
        str(path)
        for path in Path("cc").glob(f"*/*{suffix}")
        if not path.stem.endswith(("_test", "_fuzz", "_testing")) and path.parent.name != without
    )


def is_stale(target: Path, inputs: list[str]) -> bool:
    return not target.exists() or max(map(os.path.getmtime, inputs)) > target.stat().st_mtime


class BuildLibrary(build_ext):
    """Calls the compiler directly: Python's own flags would add a RUNPATH and debug data."""

    def initialize_options(self) -> None:
        super().initialize_options()
        # The libraries share most of their sources, which are compiled once.
        self.compiled: set[Path] = set()

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        OBJECTS.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda path: self.object_of(str(path), ext), ext.sources))
        flags = self.macos_link_flags(ext) if IS_MACOS else self.linux_link_flags(ext)
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        self.run_compiler(
            "-shared", "-pthread", *objects, *words_of("LDFLAGS"), *flags, "-o", library
        )

    def object_of(self, source: str, ext: Extension) -> Path:
        """Compiles a source, unless the same command has done so since it last changed."""
        flags = [*COMPILE_FLAGS, *words_of("CXXFLAGS")]
        if source == SEAM and os.environ.get("TFS_PORTABLE") == "1":
            flags.append("-DTFS_PORTABLE")
        command = repr([sysconfig.get_platform(), MACOS_VERSION, words_of("CXX", "c++"), flags])
        digest = hashlib.sha256(command.encode()).hexdigest()[:12]
        target = OBJECTS / f"{source.replace('/', '_')}.{digest}.o"
        if target not in self.compiled and (self.force or is_stale(target, [source, *ext.depends])):
            self.compiled.add(target)
            self.run_compiler(*flags, "-c", source, "-o", target)
        return target

    def linux_link_flags(self, ext: Extension) -> list[str | Path]:
        """Returns the linker's flags, and makes the empty libraries that they name."""
        stubs = [Path(self.build_temp, soname) for soname in ext.libraries]
        for stub in stubs:
            stub.parent.mkdir(parents=True, exist_ok=True)
            self.run_compiler(
                "-shared", "-xc++", os.devnull, f"-Wl,-soname,{stub.name}", "-o", stub
            )
        return [f"-Wl,--version-script={VERSION_SCRIPT}", "-Wl,--no-as-needed", "-lz", *stubs]

    def macos_link_flags(self, ext: Extension) -> list[str | Path]:
        """Returns the linker's flags, which leave TensorFlow's functions for the loader to find.

        A stub would tie each function to one of TensorFlow's libraries, and to its version.
        """
        name = Path(self.get_ext_filename(ext.name)).name
        lookup = ["-Wl,-undefined,dynamic_lookup"] if ext.libraries else []
        return [f"-Wl,-install_name,@rpath/{name}", "-lz", *lookup]

    def run_compiler(self, *arguments: str | Path) -> None:
        compiler = words_of("CXX", "c++")
        install = "xcode-select --install" if IS_MACOS else "apt install g++ zlib1g-dev"
        hint = f"tf_serialize needs a C++17 compiler and zlib's headers ({install})"
        if not shutil.which(compiler[0]):
            raise CompileError(f"{compiler[0]} was not found: {hint}")
        if subprocess.run([*compiler, *arguments], check=False).returncode:
            raise CompileError(f"{compiler[0]} failed: {hint}")


class WheelForAnyPython(bdist_wheel):
    """The library does not link to Python."""

    def get_tag(self) -> tuple[str, str, str]:
        if IS_MACOS:
            # Python's own tag may name an older macOS, or two CPUs where the libraries have one.
            cpu = sysconfig.get_platform().rpartition("-")[2].replace("universal2", machine())
            return "py3", "none", f"macosx_{MACOS_VERSION.partition('.')[0]}_0_{cpu}"
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        # The C functions that Python calls.
        Extension(
            "tf_serialize.libtf_serialize_core",
            sources=library_files(".cc", without="ops"),
            depends=[*library_files(".h"), VERSION_SCRIPT],
        ),
        # The ops. They have their own copy of all they need, so a host can load this file alone.
        Extension(
            "tf_serialize.libtf_serialize",
            sources=library_files(".cc", without="capi"),
            depends=[*library_files(".h"), VERSION_SCRIPT],
            libraries=TENSORFLOW_SONAMES,
        ),
    ],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython},
)
