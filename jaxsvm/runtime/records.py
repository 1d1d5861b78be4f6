"""A base class for pytrees that are quick to make."""

import dataclasses
from typing import Any, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field of a `Record` that is not an array, and on which `jit` keys its cache."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(static,))
class Record:
    """A frozen dataclass that is a pytree. An Equinox module takes 50 times as long to make."""

    def __init_subclass__(cls) -> None:
        # JAX compares two such trees by their fields alone, so `jit` could run one class's code
        # for another. A static field that holds the class tells them apart.
        cls.__annotations__ = cls.__annotations__ | {"record_class": type}
        cls.record_class = static(default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
        jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True, eq=False))
