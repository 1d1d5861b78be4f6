"""Build an ONNX graph by doing arithmetic on symbolic tensors.

Each operation on a `Value` adds a node to its `Graph`. A formula that is written for NumPy can
therefore be exported by calling it on a `Value`, if it keeps to the functions that are listed here.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from jaxsvm import __version__

# An operand that is a number or an array becomes a constant of the graph.
Operand: TypeAlias = "Value | ArrayLike"

# onnxruntime has read these versions since its release 1.17.
IR_VERSION, OPERATOR_SETS = 9, {"": 20, "ai.onnx.ml": 3}
# A protocol buffer holds 2 GiB, of which a little is left for the nodes.
MAX_BYTES = 2**31 - 2**24

# These functions of NumPy's have an ONNX operator that takes the same arguments.
_OPERATORS: dict[object, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.greater: "Greater",
    np.less: "Less",
    np.minimum: "Min",
    np.abs: "Abs",
    np.sign: "Sign",
    np.sin: "Sin",
    np.isnan: "IsNaN",
    np.where: "Where",
}


class Value(NDArrayOperatorsMixin):
    """A tensor in a graph.

    It supports Python's arithmetic, the functions in `_OPERATORS`, `np.log1p` and `np.interp`. Any
    ONNX operator is also a method, which takes the further inputs and the attributes, as in
    `value.Gather(indices, axis=1)`.
    """

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __getattr__(self, operator: str) -> Callable[..., "Value"]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *others, **attributes: self.graph.node(operator, self, *others, **attributes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> "Value":
        """Add the node of an elementwise function. Python's operators come here too."""
        if ufunc is np.log1p:
            return (self + 1.0).Log()
        return self.graph.node(_OPERATORS[ufunc], *inputs)

    def __array_function__(self, function: object, types: object, inputs: Any, _: Any) -> "Value":
        """Add the nodes of `np.where` or `np.interp`."""
        if function is np.interp:
            return _interpolated(*inputs)
        return self.graph.node(_OPERATORS[function], *inputs)

    def sum(self, axis: int, keepdims: bool = True) -> "Value":
        """Return the sums along an axis. Unlike NumPy's, they keep that axis by default."""
        return self.ReduceSum([axis], keepdims=keepdims)

    def as_numbers(self) -> "Value":
        """Return the tensor as float64."""
        return self.Cast(to=TensorProto.DOUBLE)

    def refusing(self, is_wrong: "Value", reason: str) -> "Value":
        """Return this tensor, but make a run fail if any of `is_wrong` is true.

        ONNX has no assertion, so the run fails on an index that is out of range. The runtime's
        message names the node, and the node is named after the reason.
        """
        zeros = self.graph.node("Gather", [0.0], is_wrong.Cast(to=TensorProto.INT64))
        self.graph.nodes[-1].name = f"{reason} ({zeros.name})"
        return self + zeros

    def finite(self, meaning: str = "X") -> "Value":
        """Return this tensor, but make a run fail if it has a NaN or an infinity."""
        return self.refusing((self * 0.0).IsNaN(), f"{meaning} has a missing or infinite value")

    def stripped(self) -> "Value":
        """Return a column of strings without their leading and trailing white space.

        ONNX has no such operator, but a split into at most one piece does the same. An extra word
        keeps the result's shape when all the strings are empty.
        """
        pieces = self.Concat([["x"]], axis=0).StringSplit(maxsplit=0)
        # The operator must be given a name for its second output, which counts the pieces.
        self.graph.nodes[-1].output.append(self.graph.new_name())
        return pieces.Squeeze([2]).Slice([0], [-1], [0])


def _interpolated(x: Value, knots: Sequence[float], heights: Sequence[float]) -> Value:
    """Return `np.interp` of a column. Each segment adds its rise, times the share of it below x."""
    shares = ((x - knots[:-1]) / np.diff(knots)).Clip(0.0, 1.0)
    return shares @ np.diff(heights)[:, None] + heights[0]


class Output(NamedTuple):
    """An output of a graph, with the type and the shape of what it gives for one row."""

    value: Value
    dtype: DTypeLike
    shape: tuple[int, ...]


class Graph:
    """The inputs, nodes and constants of a model while it is being built."""

    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers, self._bytes = itertools.count(), 0

    def new_name(self) -> str:
        """Return an unused name, with a prefix that keeps it apart from the names of columns."""
        return f"jaxsvm::{next(self._numbers)}"

    def input(self, name: str, dtype: DTypeLike, width: int, meaning: str = "") -> Value:
        """Add an input of any number of rows. `meaning` becomes its description in the file."""
        shape: list[str | int] = ["rows", int(width)]
        self.inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape, meaning))
        return Value(self, name)

    def reserve(self, n_bytes: int) -> None:
        """Raise a ValueError if the file could not hold a further constant of this size."""
        if self._bytes + n_bytes > MAX_BYTES:
            raise ValueError("This model cannot be exported: it is over ONNX's limit of 2 GiB.")

    def constant(self, values: ArrayLike) -> Value:
        """Add an array of numbers or strings to the file."""
        array = np.asarray(values)
        self.reserve(array.nbytes)
        self._bytes += array.nbytes
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name := self.new_name()))
        return Value(self, name)

    def node(self, operator: str, *inputs: Operand, **attributes: Any) -> Value:
        """Apply an ONNX operator to some inputs, and return its output."""
        names = [(own if isinstance(own, Value) else self.constant(own)).name for own in inputs]
        name = self.new_name()
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Value(self, name)

    def scan(self, step: Callable[..., Value], items: Operand, state: Value | None = None) -> Value:
        """Add a loop over the first axis of `items`.

        Without a state, the result stacks `step(item)` of each item. With one, each item gives
        `state = step(state, item)`, and the result is the last state.
        """
        given = [items] if state is None else [state, items]
        arguments = [Value(self, self.new_name()) for _ in given]
        # The nodes that the step adds belong to the loop's body, which is a graph of its own.
        outer, self.nodes = self.nodes, []
        result = step(*arguments)
        inner, self.nodes = self.nodes, outer
        *inputs, output = (
            helper.make_tensor_value_info(value.name, TensorProto.DOUBLE, None)
            for value in (*arguments, result)
        )
        body = helper.make_graph(inner, self.new_name(), inputs, [output])
        return self.node("Scan", *given, body=body, num_scan_inputs=1)

    def serialised(self, outputs: dict[str, Output]) -> bytes:
        """Return the content of an ONNX file that has these outputs, under their names."""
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
    """Return ONNX's number for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(
        np.dtype(object if np.dtype(dtype).kind == "U" else dtype)
    )
