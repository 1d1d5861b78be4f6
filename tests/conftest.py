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
# These halve the time of compilation on JAX 0.10, and later versions lack the second.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if version("jax").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# BLAS's threads would spin against those of the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Several workers may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "agg")

# These folders and files test the core.
CORE = {"batch", "fitting", "gram", "models", "primal", "rows", "solvers"}
CORE |= {f"test_{name}.py" for name in ("agreement", "implicit", "kernels", "far_rows", "tanimoto")}


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def optimised():
    """For a test that spends longer in compiled loops than in compiling them."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def strict_promotion(request):
    """The core must not depend on JAX's implicit promotion of ranks or of types."""
    import jax

    is_strict = not CORE.isdisjoint(request.node.path.parts[-2:])
    # These are set for the whole process, since a context would not reach the solvers' threads.
    jax.config.update("jax_numpy_rank_promotion", "raise" if is_strict else "allow")
    jax.config.update("jax_numpy_dtype_promotion", "strict" if is_strict else "standard")
