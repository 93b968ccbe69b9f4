"""Builds the two libraries with nothing but a C++17 compiler. BUILD does the same for Bazel."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

COMPILE_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-I."]
VERSION_SCRIPT = "cc/exports.lds"
# Linking to empty libraries of these names makes the loader use the ones that TensorFlow has
# loaded, whatever their version.
TENSORFLOW_SONAMES = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]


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
        self.compiled: set[str] = set()

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        temp = Path(self.build_temp)
        temp.mkdir(parents=True, exist_ok=True)

        def compile_source(source: str) -> Path:
            target = temp / (source.replace("/", "_") + ".o")
            fresh = source in self.compiled
            if not fresh and (self.force or is_stale(target, [source, __file__, *ext.depends])):
                self.compiled.add(source)
                flags = shlex.split(os.environ.get("CXXFLAGS", ""))
                self.run_compiler(*COMPILE_FLAGS, *flags, "-c", source, "-o", target)
            return target

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_source, map(str, ext.sources)))
        stubs = [temp / soname for soname in ext.libraries]
        for stub in stubs:
            self.run_compiler(
                "-shared", "-xc++", os.devnull, f"-Wl,-soname,{stub.name}", "-o", stub
            )
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        self.run_compiler(
            "-shared",
            "-pthread",
            *objects,
            *shlex.split(os.environ.get("LDFLAGS", "")),
            f"-Wl,--version-script={VERSION_SCRIPT}",
            "-Wl,--no-as-needed",
            "-lz",
            *stubs,
            "-o",
            library,
        )

    def run_compiler(self, *arguments: str | Path) -> None:
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        hint = "tf_serialize needs a C++17 compiler and zlib's headers (apt install g++ zlib1g-dev)"
        if not shutil.which(compiler[0]):
            raise CompileError(f"{compiler[0]} was not found: {hint}")
        if subprocess.run([*compiler, *arguments], check=False).returncode:
            raise CompileError(f"{compiler[0]} failed: {hint}")


class WheelForAnyPython(bdist_wheel):
    """The library does not link to Python."""

    def get_tag(self) -> tuple[str, str, str]:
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
