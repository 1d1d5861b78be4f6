"""A kernel's fields under scikit-learn's nested names, such as `left__sigma`."""

import dataclasses
import numbers

import equinox as eqx

from jaxsvm.kernels.base import Kernel


def _parameter_fields(kernel: Kernel) -> dict[str, dataclasses.Field]:
    """Return the fields that are parameters, which leaves out those that hold code."""
    return {
        field.name: field
        for field in dataclasses.fields(kernel)
        if not field.name.startswith("_")
        if not field.metadata.get("static") or isinstance(getattr(kernel, field.name), numbers.Real)
    }


def fields_by_name(kernel: Kernel) -> dict[str, object]:
    """Return each field of the kernel, and of the kernels within it, under its nested name."""
    found = {}
    for name in _parameter_fields(kernel):
        found[name] = value = getattr(kernel, name)
        if isinstance(value, Kernel):
            found |= {f"{name}__{inner}": part for inner, part in fields_by_name(value).items()}
    return found


def with_field(kernel: Kernel, path: str, value: object) -> Kernel:
    """Return a copy of the kernel in which the field with this nested name has a new value."""
    if path not in (known := fields_by_name(kernel)):
        raise ValueError(f"Invalid parameter {path!r} for {kernel}; it has {list(known)}.")
    name, _, inner = path.partition("__")
    value = with_field(getattr(kernel, name), inner, value) if inner else value
    metadata = _parameter_fields(kernel)[name].metadata
    if metadata.get("static"):
        return dataclasses.replace(kernel, **{name: value})
    value = metadata["converter"](value) if metadata.get("converter") else value
    return eqx.tree_at(lambda own: getattr(own, name), kernel, value, is_leaf=lambda x: x is None)
