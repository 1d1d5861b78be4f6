"""A GPU's settings, for whatever device is at hand."""

import contextlib
import dataclasses
import math
import os

import jax

from jaxsvm.runtime import backends, engines

HAS_GPU = jax.default_backend() == "gpu"
# Set by `make gpu-rehearsal`, in which a CPU runs all of the GPU's tests.
REHEARSAL = "JAXSVM_REHEARSAL" in os.environ
KERNEL = dataclasses.replace(
    engines.GPU_KERNEL, smo_kernel="compiled" if HAS_GPU else "interpreted"
)
WITH_KERNEL = backends.GPU._replace(xla=KERNEL)

# The card, or with none a second CPU device that takes a card's settings.
CARD = jax.devices()[0] if HAS_GPU else jax.devices("cpu")[1]
# A CPU compiles one step to a turn of SMO's loop much sooner.
STAND_IN = backends.GPU._replace(xla=dataclasses.replace(engines.GPU_KERNEL, steps_per_turn=1))
# The same for an eighth of the rows, so that a CPU soon reaches the paths of large problems.
SMALL_STAND_IN = STAND_IN._replace(
    host=dataclasses.replace(STAND_IN.host, stored_rows=256),
    xla=dataclasses.replace(
        STAND_IN.xla,
        stored_rows=512,
        whole_set=512,
        working_sets=((math.inf, 256),),
        blocks=(48, 512),
    ),
    tile_rows=256,
    tile_columns=128,
)


@contextlib.contextmanager
def on_the_card(stand_in=STAND_IN):
    with jax.default_device(CARD), backends.impose(None if HAS_GPU else stand_in):
        yield


@contextlib.contextmanager
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]), backends.impose(None):
        yield
