"""A GPU's settings, for whatever device is at hand."""

import dataclasses

import jax

from jaxsvm.runtime import backends, engines

HAS_GPU = jax.default_backend() == "gpu"
KERNEL = dataclasses.replace(
    engines.GPU_KERNEL, smo_kernel="compiled" if HAS_GPU else "interpreted"
)
WITH_KERNEL = backends.GPU._replace(xla=KERNEL)
