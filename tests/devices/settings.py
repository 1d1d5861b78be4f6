"""A GPU's settings, for whatever device is at hand."""

import jax

from jaxsvm.runtime import backends

HAS_GPU = jax.default_backend() == "gpu"
WITH_KERNEL = backends.GPU if HAS_GPU else backends.GPU._replace(smo_kernel="interpreted")
