"""The conversion of estimators to JSON and arrays and back, for model files and for pickles.

In the JSON, numbers, strings, null and lists stand for themselves. Every object has a "type":

=====================  ==============  =============================================================
type                   other keys      what it stands for
=====================  ==============  =============================================================
estimator              class, state    an estimator's arguments, and the attributes of `fields.py`
record                 class, fields   a fit, a model, a kernel, a report, a splitter or a schema
array                  name            the array of that name
scalar                 array           a NumPy scalar
float                  text            an infinity or NaN
tuple                  items           a tuple
objects                items           an array of Python objects, such as labels of text
dict                   items           pairs of a key and a value
masked                 data, mask      a masked array
csr_matrix, csr_array  parts, shape    a sparse matrix's values, indices and row pointers
random_state           state           a `numpy.random.RandomState`
=====================  ==============  =============================================================

A "class" is one of the names in `classes.py`, and a record's fields are that class's own.
"""

import dataclasses
import inspect
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxsvm.storage.classes import ESTIMATORS, RECORDS, class_named, is_among
from jaxsvm.storage.fields import OPTIONAL, Fields, estimator_from, fields_of, require
from jaxsvm.storage.migration import upgraded

# Raise this whenever `migration.py` gains a row.
VERSION = 6
SPARSE = {"csr_matrix": sparse.csr_matrix, "csr_array": sparse.csr_array}

JSON = Any


def encode(value: Any, arrays: Fields, where: str = "the model", in_pickle: bool = False) -> JSON:
    """Return `value` as JSON, which refers by name to the arrays that it adds to `arrays`.

    A value that holds code raises ValueError, whose message calls it `where`. A pickle can hold any
    object, so `in_pickle` takes apart only our own records, and adds the rest to `arrays` whole.
    """

    def part(value: object, name: object = where) -> JSON:
        return encode(value, arrays, name if isinstance(name, str) else where, in_pickle)

    def fields(values: Fields) -> Fields:
        return {name: part(value, name) for name, value in values.items()}

    kind = type(value).__name__
    is_own_record = type(value).__module__.startswith("jaxsvm.") and is_among(RECORDS, value)
    if in_pickle and type(value) not in (list, tuple, dict) and not is_own_record:
        arrays[name := f"object{len(arrays)}"] = value
        return {"type": "array", "name": name}
    if isinstance(value, np.generic):
        return {"type": "scalar", "array": part(np.asarray(value))}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if is_among(ESTIMATORS, value):
        return {"type": "estimator", "class": kind, "state": fields(fields_of(value))}
    if is_among(RECORDS, value):
        own = {name: getattr(value, name) for name in inspect.signature(type(value)).parameters}
        return {"type": "record", "class": kind, "fields": fields(own)}
    if isinstance(value, list | range):
        return [part(item) for item in value]
    if isinstance(value, tuple):
        # A pipeline's step goes by its name in messages.
        return {"type": "tuple", "items": part(list(value), *value[:1])}
    if isinstance(value, dict):
        return {"type": "dict", "items": [[part(k), part(v, k)] for k, v in value.items()]}
    if type(value) in SPARSE.values():
        parts = [value.data, value.indices, value.indptr]
        return {"type": kind, "parts": part(parts), "shape": list(map(int, value.shape))}
    if isinstance(value, np.ma.MaskedArray):
        return {"type": "masked", "data": part(value.data), "mask": part(np.ma.getmaskarray(value))}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"type": "objects", "items": part(list(value))}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[name := f"array{len(arrays)}"] = np.asarray(value)
        return {"type": "array", "name": name}
    if isinstance(value, np.random.RandomState):
        return {"type": "random_state", "state": part(value.get_state())}
    is_step = hasattr(value, "transform")
    other = "TableEncoder or one of scikit-learn's scalers" if is_step else "a standard one"
    raise ValueError(
        f"{where} is a {kind}, which cannot be stored without storing code. Use {other}, or keep "
        "the whole model with pickle, or with cloudpickle if it holds a lambda or a local function."
    )


def decode(node: JSON, arrays: Mapping[str, Any], version: int) -> Any:
    """Undo `encode` for JSON of this version. It builds only the classes of `classes.py`."""

    def part(node: JSON) -> Any:
        return decode(node, arrays, version)

    def class_and_fields(classes: dict[str, str], key: str) -> tuple[Any, Fields]:
        require([node["class"]], classes)
        kind = class_named(node["class"])
        return kind, upgraded(kind, {name: part(own) for name, own in node[key].items()}, version)

    if isinstance(node, list):
        return [part(item) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "scalar":
            return part(node["array"])[()]
        case "float":
            return float(node["text"])
        case "estimator":
            return estimator_from(*class_and_fields(ESTIMATORS, "state"))
        case "record":
            kind, fields = class_and_fields(RECORDS, "fields")
            if dataclasses.is_dataclass(kind):
                require(
                    (f.name for f in dataclasses.fields(kind) if f.name not in OPTIONAL), fields
                )
            return kind(**fields)
        case "tuple":
            return tuple(part(node["items"]))
        case "dict":
            return dict(part(node["items"]))
        case "masked":
            return np.ma.MaskedArray(part(node["data"]), part(node["mask"]))
        case "objects":
            return np.fromiter(part(node["items"]), object)
        case "array":
            return arrays[node["name"]]
        case "random_state":
            generator = np.random.RandomState()
            generator.set_state(part(node["state"]))
            return generator
    matrix = SPARSE[node["type"]](tuple(part(node["parts"])), tuple(node["shape"]))
    matrix.check_format(full_check=True)  # SciPy's routines trust the indices.
    return matrix
