"""Builds the native solvers. The rest of the package is described in pyproject.toml."""

import contextlib
import importlib.util
import logging
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("jaxsvm/native")
EXPORTS = ["jaxsvm_set_lapack", "jaxsvm_from_numpy", "jaxsvm_from_xla"]
GCC_OPTIONS = [
    *("-std=c++17", "-O3", "-g0", "-fno-wrapv", "-fvisibility=hidden"),
    "-fno-trapping-math",  # lets comparisons be vectorised, and changes no result
    "-fopenmp-simd",  # only its pragmas, with no library
]
MSVC_OPTIONS = [
    *("/std:c++17", "/O2", "/EHsc"),
    *("/permissive-", "/Zc:lambda"),  # the standard's rules, which are not the default for C++17
    "/utf-8",  # the comments have Greek letters
    "/wd4068",  # no warning of GCC's pragmas
]
# The library is loaded with ctypes, so one build serves every Python that has the stable ABI.
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


@contextlib.contextmanager
def children_writing_to(file: IO[bytes]) -> Iterator[None]:
    """Send the output of child processes to a file, without setuptools' own messages."""
    sys.stdout.flush()
    with contextlib.ExitStack() as undo:
        logging.disable(logging.WARNING)
        undo.callback(logging.disable, logging.NOTSET)
        for stream in (1, 2):  # MSVC reports errors on the first, and other compilers on the second
            undo.callback(os.close, original := os.dup(stream))
            undo.callback(os.dup2, original, stream)
            os.dup2(file.fileno(), stream)
        yield


class BuildNative(build_ext):
    """Builds with the compiler's own options, and keeps its output if it fails.

    pip hides the output of an install that succeeds, so jaxsvm's warning quotes it from build.log.
    """

    failure: bytes | None = None

    def run(self) -> None:
        self.force = True  # the compiler may have changed since the last build
        super().run()
        library = Path(self.get_ext_fullpath(native.name))
        log = library.with_name("build.log")
        log.unlink(missing_ok=True)
        if self.failure is not None:
            library.unlink(missing_ok=True)  # an earlier one would hide the failure
        if self.failure:
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_bytes(self.failure)

    def build_extension(self, ext: Extension) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        ext.extra_compile_args = list(MSVC_OPTIONS if is_msvc else GCC_OPTIONS)
        ext.extra_link_args = [] if is_msvc else ["-pthread"]
        if jaxlib := importlib.util.find_spec("jaxlib"):
            headers = Path(jaxlib.origin).parent / "include"
            ext.extra_compile_args += ["/I" if is_msvc else "-isystem", str(headers)]
        with tempfile.TemporaryFile() as file:
            try:
                with children_writing_to(file):
                    super().build_extension(ext)
            except Exception:
                file.seek(0)
                self.failure = file.read().strip()
                raise
            finally:
                file.seek(0)
                sys.stderr.write(file.read().decode(errors="replace"))

    def get_export_symbols(self, ext: Extension) -> list[str]:
        """For Windows. It is no Python module, so it lacks the function that would start one."""
        return EXPORTS


native = Extension(
    "jaxsvm.native._solvers",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.cc")),
    depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
    language="c++",
    py_limited_api=HAS_STABLE_ABI,
    # If the build fails the install still succeeds, and the JAX solvers run.
    optional=os.environ.get("JAXSVM_REQUIRE_NATIVE") != "1",
)

setup(
    ext_modules=[native],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_STABLE_ABI else {},
)
