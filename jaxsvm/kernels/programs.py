"""The operations of a traced function, apart from the arrays that it read.

`jit` knows a static function by its identity, so it misses a change in what the function reads, and
keeps it alive. A program is known by its operations instead, and takes those arrays as arguments.
Pickles name `Signature`, so it must stay in this module.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive
from jax.extend.core.primitives import jit_p

from jaxsvm.runtime.arrays import Array, is_traced
from jaxsvm.runtime.compiling import full_precision

# These parameters hold a custom derivative, in an object that is new at every trace.
DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}

# A value in a program is a number that is written there, or else the i-th value of a source. The
# source is "argument", "constant" or the number of a step.
Operand = Literal | tuple[str | int, int]
# A program, and the arrays that its function read.
Recorded = tuple["Program", list[Any]]


class Signature(NamedTuple):
    """The shape and type of each argument, and whether JAX has float64 turned on."""

    arguments: tuple[tuple[tuple[int, ...], np.dtype], ...]
    x64: bool

    @staticmethod
    def of(types: Sequence[tuple[tuple[int, ...], Any]], x64: bool) -> "Signature":
        """Return the signature of such arguments. Without float64, JAX narrows their types."""
        with jax.enable_x64(x64):
            own = tuple((shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in types)
        return Signature(own, x64)


class Step(NamedTuple):
    """One operation of a program."""

    primitive: Primitive
    params: dict[str, Any]
    operands: list[Operand]


class Listing:
    """A jaxpr as a flat list of steps, and the constants that they read.

    Calls of `jit` are written out, since each holds constants of its own.
    """

    def __init__(self, jaxpr: Any) -> None:
        self.steps: list[Step] = []
        self.constants: list[Any] = []
        self.constant_types: list[tuple[tuple[int, ...], Any]] = []
        self.types = tuple(variable.aval for variable in getattr(jaxpr, "jaxpr", jaxpr).invars)
        self.results = self._add(jaxpr, [("argument", i) for i in range(len(self.types))])

    def _add(self, jaxpr: Any, operands: list[Operand]) -> list[Operand]:
        """Append the steps of a jaxpr that takes these operands, and return its results."""
        inner = getattr(jaxpr, "jaxpr", jaxpr)
        places: dict[object, Operand] = dict(zip(inner.invars, operands, strict=True))
        for variable, value in zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True):
            places[variable] = ("constant", len(self.constants))
            self.constants.append(_snapshot(value, variable.aval))
            self.constant_types.append((variable.aval.shape, variable.aval.dtype))

        def operand_of(atom: Any) -> Operand:
            is_number = type(atom) is Literal
            return Literal(_snapshot(atom.val, atom.aval), atom.aval) if is_number else places[atom]

        for equation in inner.eqns:
            inputs = list(map(operand_of, equation.invars))
            if equation.primitive is jit_p:
                results = self._add(equation.params["jaxpr"], inputs)
            else:
                results = [(len(self.steps), i) for i in range(len(equation.outvars))]
                self.steps.append(Step(equation.primitive, equation.params, inputs))
            places.update(zip(equation.outvars, results, strict=True))
        return list(map(operand_of, inner.outvars))


class Program:
    """A function of arrays that returns one array. Equal programs share compiled code.

    `draws` says whether it draws random numbers.
    """

    def __init__(self, listing: Listing, signature: Signature) -> None:
        self.signature, self.steps, (self.result,) = signature, listing.steps, listing.results
        self.constant_types = tuple(listing.constant_types)
        seen: set[str] = set()
        operations = _operations(listing, seen)
        self.draws = any(name.startswith("random_") for name in seen)
        rules = self._derivative() if seen & DERIVATIVE_RULES else None
        self._key = (signature, self.constant_types, operations, rules)
        self._hash = hash(self._key)

    @staticmethod
    def of(function: Callable[..., Array], signature: Signature) -> Recorded:
        """Trace the function as it is now."""
        with jax.enable_x64(signature.x64), full_precision():
            listing = _listing_of(function, signature.arguments)
            return Program(listing, signature), listing.constants

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __call__(self, constants: Sequence[Any], arguments: Sequence[Array]) -> Array:
        """Run the steps. The arguments are converted to the types that were traced."""
        values: dict[str | int, Sequence[Any]] = {"constant": constants}

        def value(operand: Operand) -> Any:
            return operand.val if isinstance(operand, Literal) else values[operand[0]][operand[1]]

        with jax.enable_x64(self.signature.x64):
            pairs = zip(arguments, self.signature.arguments, strict=True)
            values["argument"] = [jnp.asarray(array).astype(dtype) for array, (_, dtype) in pairs]
            for number, (primitive, params, operands) in enumerate(self.steps):
                found = primitive.bind(*map(value, operands), **primitive.get_bind_params(params))
                values[number] = found if primitive.multiple_results else [found]
            return jnp.asarray(value(self.result))

    @property
    def summary(self) -> str:
        """A digest of its operations and numbers, which is the same in another process."""
        lines = [
            (
                step.primitive.name,
                [_key_of(operand, set()) for operand in step.operands],
                [value for value in step.params.values() if isinstance(value, int | float)],
            )
            for step in self.steps
        ]
        return hashlib.sha256(repr(lines).encode()).hexdigest()

    def integer_uses(self) -> set[str]:
        """Return the names of the operations on integer arguments before they become floats.

        A comparison with a range of indices is named "one_hot".
        """
        types = [dtype for _, dtype in self.signature.arguments]
        integers: set[object] = {("argument", i) for i, own in enumerate(types) if own.kind in "iu"}
        ranges, uses = set(), set()
        for number, (primitive, params, operands) in enumerate(self.steps):
            sources = {operand for operand in operands if not isinstance(operand, Literal)}
            if primitive.name == "iota":
                ranges.add((number, 0))
            elif sources & integers and not jnp.issubdtype(
                params.get("new_dtype", int), jnp.inexact
            ):
                integers.add((number, 0))
                is_one_hot = primitive.name == "eq" and sources & ranges
                uses.add("one_hot" if is_one_hot else primitive.name)
        return uses

    def _derivative(self) -> Hashable:
        """Return a key of the derivative, since two programs may differ only in a custom rule."""
        count = len(self.constant_types)

        def pulled_back(*arrays: Array) -> object:
            result, pull = jax.vjp(lambda *own: self(own[:count], own[count:]), *arrays)
            return pull(result)

        # A program that has no derivative can still be fitted.
        with contextlib.suppress(Exception):
            types = self.constant_types + self.signature.arguments
            return _with_constants(_listing_of(pulled_back, types), set())
        return None


def fingerprint(
    function: Callable[..., Array], types: Sequence[tuple[tuple[int, ...], Any]]
) -> Hashable:
    """Return a key of the function's operations on such arguments, and of the values it reads.

    It is None for a function that fails, whose error is left to its real call.
    """
    with contextlib.suppress(Exception):
        program, constants = Program.of(function, Signature.of(types, bool(jax.enable_x64.value)))
        return program, _key_of(constants, set())
    return None


@dataclasses.dataclass(frozen=True)
class Fingerprinted:
    """A function for a static argument of `jit`, which then sees a change in what it reads."""

    function: Callable[..., Array] = dataclasses.field(compare=False)
    key: Hashable

    @staticmethod
    def of(function: Callable[..., Array], *arguments: Array) -> "Fingerprinted":
        """Take the function as it is now, for arguments of these shapes and types."""
        types = [(argument.shape, argument.dtype) for argument in arguments]
        return Fingerprinted(function, fingerprint(function, types) or object())

    def __call__(self, *arguments: Array) -> Array:
        return self.function(*arguments)


def _snapshot(value: Any, abstract: Any) -> Any:
    """Copy a NumPy array, which the user may change in place.

    JAX's own version of the array must not be kept either. For as long as that lives, JAX uses it
    in the array's place everywhere, even after such a change, or in another precision.
    """
    return np.array(value, abstract.dtype) if isinstance(value, np.ndarray) else value


def _listing_of(function: Callable[..., object], types: Sequence[tuple[Any, Any]]) -> Listing:
    """Trace the function through a new wrapper, since JAX would recall its last trace of it."""
    errors: list[Exception] = []

    def without_raising(*arrays: Array) -> object:
        try:
            return function(*arrays)
        except Exception as error:  # JAX never frees the constants of a trace that fails.
            errors.append(error)
            return ()

    jaxpr = jax.make_jaxpr(without_raising)(*(jax.ShapeDtypeStruct(*own) for own in types))
    if errors:
        raise errors.pop()
    return Listing(jaxpr)


def _operations(listing: Listing, seen: set[str]) -> Hashable:
    """Return a key of the steps, and add the names of primitives and parameters to `seen`."""
    steps = []
    for primitive, params, operands in listing.steps:
        seen.update([primitive.name, *params])
        own = [item for item in params.items() if item[0] not in DERIVATIVE_RULES]
        steps.append((primitive, _key_of([own, operands], seen)))
    return listing.types, tuple(steps), _key_of(listing.results, seen)


def _with_constants(listing: Listing, seen: set[str]) -> Hashable:
    """Return a key of the steps and of the values of the constants."""
    return _operations(listing, seen), _key_of(listing.constants, seen)


def _key_of(value: Any, seen: set[str]) -> Hashable:
    """Return a key that is equal for two operands or parameters only if they act alike."""
    if isinstance(value, list | tuple):
        return tuple(_key_of(item, seen) for item in value)
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _with_constants(Listing(value), seen)
    if isinstance(value, Literal):
        return value.aval.str_short(), _digest_of(value.val)
    if isinstance(value, np.ndarray | jax.Array):
        return object() if is_traced(value) else (value.shape, value.dtype, _digest_of(value))
    try:
        hash(value)
    except TypeError:
        return object()
    return value


def _digest_of(array: Any) -> str:
    """Return a hash of the values of a known array, which may hold random keys."""
    data = jax.random.key_data(array) if is_key(jax.typeof(array).dtype) else array
    return hashlib.sha256(np.asarray(data).tobytes()).hexdigest()


def is_key(dtype: Any) -> bool:
    """Say whether this is the type of JAX's random keys."""
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)
