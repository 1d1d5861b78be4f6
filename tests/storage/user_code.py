"""The code that the stored pickles name."""

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxsvm import kernels


def gaussian(params, x, z):
    return jnp.exp(-params["gamma"] * ((x - z) ** 2).sum())


def squash(row):
    return jnp.tanh(row)


class Layer(eqx.Module):
    weight: jax.Array
    order: jax.Array
    gain: float

    def __call__(self, row):
        return squash(self.gain * self.weight @ row[self.order])


class Cauchy(kernels.Stationary):
    def profile(self, distance):
        return 1 / (1 + distance**2)


class Quadratic(kernels.Kernel):
    shift: float

    def evaluate(self, x, z):
        return (x @ z / 3 + self.shift) ** 2


class Shifted(kernels.RBF):
    def prepare(self, X, centre):
        return super().prepare(squash(X + 1), squash(centre + 1))
