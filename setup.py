"""Builds the native solvers. The rest of the package is described in pyproject.toml."""

import importlib.util
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("jaxsvm/native")
jaxlib = importlib.util.find_spec("jaxlib")
headers = ["-isystem", str(Path(jaxlib.origin).parent / "include")] if jaxlib else []

native = Extension(
    "jaxsvm.native._solvers",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.cc")),
    depends=[(SOURCE / "block.h").as_posix()],
    language="c++",
    # -fno-trapping-math lets comparisons be vectorised, and changes no result.
    extra_compile_args=[
        *("-std=c++17", "-O3", "-g0", "-fno-wrapv", "-fno-trapping-math", "-fvisibility=hidden"),
        "-fopenmp-simd",  # only its pragmas, with no library
        *headers,
    ],
    extra_link_args=["-pthread"],
    # It is loaded with ctypes, so one build serves every version of Python.
    py_limited_api=True,
    # With no compiler the install still succeeds, and the JAX solvers run.
    optional=True,
)

setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
