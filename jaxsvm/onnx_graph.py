"""Builds an ONNX graph from Python's arithmetic."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from jaxsvm import __version__

# Numbers and arrays become constants of the graph.
Operand: TypeAlias = "Value | ArrayLike"

# What onnxruntime has read since version 1.17.
IR_VERSION, OPERATOR_SETS = 9, {"": 20, "ai.onnx.ml": 3}
# A protocol buffer holds 2 GiB.
MAX_BYTES = 2**31 - 2**24


def _operator(name: str, is_reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        return self.graph.node(name, *((other, self) if is_reflected else (self, other)))

    return apply


class Value:
    """A tensor. `value.Exp()` applies an operator to it, with any more inputs and attributes."""

    __array_ufunc__ = None  # so that NumPy leaves `array + value` to us
    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__, __lt__ = map(_operator, ("MatMul", "Greater", "Less"))
    __radd__, __rsub__, __rmul__ = (_operator(name, True) for name in ("Add", "Sub", "Mul"))

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __getattr__(self, operator: str) -> Callable[..., "Value"]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *others, **attributes: self.graph.node(operator, self, *others, **attributes)

    def sum(self, axis: int, keepdims: bool = True) -> "Value":
        return self.ReduceSum([axis], keepdims=keepdims)

    def as_numbers(self) -> "Value":
        return self.Cast(to=_element(float))

    def refusing(self, is_wrong: "Value", reason: str) -> "Value":
        """ONNX has no assertion, so an index out of range stops the run, at a node of that name."""
        zeros = self.graph.node("Gather", [0.0], is_wrong.Cast(to=_element(np.int64)))
        self.graph.nodes[-1].name = f"{reason} ({zeros.name})"
        return self + zeros

    def finite(self, meaning: str = "X") -> "Value":
        return self.refusing((self * 0.0).IsNaN(), f"{meaning} has a missing or infinite value")

    def stripped(self) -> "Value":
        """Of a column of strings. A last word keeps the split's shape when all others are empty."""
        pieces, counts = self.Concat([["x"]], axis=0).StringSplit(maxsplit=0), self.graph.new_name()
        self.graph.nodes[-1].output.append(counts)
        return pieces.Squeeze([2]).Slice([0], [-1], [0])


class Output(NamedTuple):
    value: Value
    dtype: DTypeLike
    shape: tuple[int, ...]  # after the rows


class Graph:
    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers, self._bytes = itertools.count(), 0

    def new_name(self) -> str:
        return f"jaxsvm::{next(self._numbers)}"

    def input(self, name: str, dtype: DTypeLike, width: int, meaning: str = "") -> Value:
        shape: list[str | int] = ["rows", int(width)]
        self.inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape, meaning))
        return Value(self, name)

    def reserve(self, n_bytes: int) -> None:
        """Refuse a constant before it is made, if the file could not hold it."""
        if self._bytes + n_bytes > MAX_BYTES:
            raise ValueError("This model cannot be exported: it is over ONNX's limit of 2 GiB.")

    def constant(self, values: ArrayLike) -> Value:
        array = np.asarray(values)
        self.reserve(array.nbytes)
        self._bytes += array.nbytes
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name := self.new_name()))
        return Value(self, name)

    def node(self, operator: str, *inputs: Operand, **attributes: Any) -> Value:
        names = [(v if isinstance(v, Value) else self.constant(v)).name for v in inputs]
        name = self.new_name()
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Value(self, name)

    def scan(self, step: Callable[..., Value], items: Operand, state: Value | None = None) -> Value:
        """`step(item)` of each item, stacked; or the last of `state = step(state, item)`."""
        given = [items] if state is None else [state, items]
        arguments, outer = [Value(self, self.new_name()) for _ in given], self.nodes
        self.nodes = []
        result = step(*arguments)
        inner, self.nodes = self.nodes, outer
        *inputs, output = (
            helper.make_tensor_value_info(value.name, _element(float), None)
            for value in (*arguments, result)
        )
        body = helper.make_graph(inner, self.new_name(), inputs, [output])
        return self.node("Scan", *given, body=body, num_scan_inputs=1)

    def serialised(self, outputs: dict[str, Output]) -> bytes:
        described = []
        for name, (value, dtype, shape) in outputs.items():
            if any(given.name == name for given in self.inputs):
                raise ValueError(f"The column {name!r} cannot be exported: an output has its name.")
            self.nodes.append(helper.make_node("Identity", [value.name], [name]))
            described.append(helper.make_tensor_value_info(name, _element(dtype), ["rows", *shape]))
        return helper.make_model(
            helper.make_graph(self.nodes, "jaxsvm", self.inputs, described, self.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPERATOR_SETS.items()],
            producer_name="jaxsvm",
            producer_version=__version__,
        ).SerializeToString()


def _element(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(
        np.dtype(object if np.dtype(dtype).kind == "U" else dtype)
    )
