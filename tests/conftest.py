"""Compilation takes most of the tests' time, so they use few shapes and share compiled code."""

import os
from importlib.metadata import version
from pathlib import Path

import pytest

# Through the environment, which child processes inherit.
CACHE = Path(__file__).parents[1] / ".pytest_cache" / f"jax-{version('jax')}"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# JAX 0.10 compiles twice as fast with these. CI runs the core on a later JAX without them.
if version("jax").startswith("0.10."):
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    os.environ.setdefault("XLA_FLAGS", QUICK)
# Several workers may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield
