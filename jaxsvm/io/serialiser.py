"""Estimators as JSON and arrays. Only the classes listed here are ever built from a file."""

import dataclasses
import inspect
import math
from typing import Any

import jax
import numpy as np
from scipy import sparse
from sklearn import model_selection, preprocessing
from sklearn.pipeline import Pipeline

from jaxsvm import kernels
from jaxsvm.estimators.sweep_cv import scorers_of
from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.fields import FIELDS, OPTIONAL, estimator_from, fields_of, require
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.labels import Label
from jaxsvm.io.migration import RETIRED, upgraded_encoder, upgraded_model
from jaxsvm.preprocessing.kinds import KINDS
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.schema import TableSchema
from jaxsvm.solvers.report import Name, Report


def _by_name(*classes: Any) -> dict[str, Any]:
    return {cls.__name__: cls for cls in classes}


def _from(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


ESTIMATORS = _by_name(*FIELDS, Pipeline)
ESTIMATORS |= _by_name(
    *_from(preprocessing, "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer")
)
# Built by calling the class with its fields.
RECORDS = _by_name(Report, Name, kernels.Sum, kernels.Product, kernels.Scaled) | RETIRED
RECORDS |= _by_name(FileModel, FileSchema, TableSchema, MatrixSchema, Label, *KINDS)
RECORDS |= _by_name(
    *_from(kernels, "Linear Polynomial RBF Exponential Laplacian Sigmoid Precomputed")
)
RECORDS |= _by_name(
    *_from(
        model_selection, "KFold StratifiedKFold GroupKFold StratifiedGroupKFold TimeSeriesSplit"
    ),
    *_from(
        model_selection, "ShuffleSplit StratifiedShuffleSplit GroupShuffleSplit PredefinedSplit"
    ),
    *_from(model_selection, "LeaveOneOut LeavePOut LeaveOneGroupOut LeavePGroupsOut"),
)
SPARSE = _by_name(sparse.csr_matrix, sparse.csr_array)


def encode(value: Any, arrays: dict[str, np.ndarray], where: str = "the model") -> Any:
    """`value` as JSON, which names the arrays that are added to `arrays`."""

    def part(value: Any, name: Any = where) -> Any:
        return encode(value, arrays, name if isinstance(name, str) else where)

    def fields(values: dict[str, Any]) -> dict[str, Any]:
        return {name: part(value, name) for name, value in values.items()}

    kind = type(value).__name__
    if isinstance(value, np.generic):
        return {"type": "scalar", "array": part(np.asarray(value))}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) in ESTIMATORS.values():
        return {"type": "estimator", "class": kind, "state": fields(fields_of(value))}
    if type(value) in RECORDS.values():
        is_dataclass = dataclasses.is_dataclass(value)
        names = (
            [f.name for f in dataclasses.fields(value)]
            if is_dataclass
            else inspect.signature(type(value)).parameters
        )
        return {
            "type": "record",
            "class": kind,
            "fields": fields({n: getattr(value, n) for n in names}),
        }
    if isinstance(value, list | range):
        return [part(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "items": part(list(value))}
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
    raise ValueError(
        f"{where} is a {kind}, which cannot be stored without storing code. Use a standard one, "
        "or pickle the estimator."
    )


def decode(node: Any, arrays: Any) -> Any:
    def part(node: Any) -> Any:
        return decode(node, arrays)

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
            return _estimator(
                ESTIMATORS[node["class"]], {k: part(v) for k, v in node["state"].items()}
            )
        case "record":
            return _record(RECORDS[node["class"]], {k: part(v) for k, v in node["fields"].items()})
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
    matrix.check_format(full_check=True)  # SciPy's routines trust the indices
    return matrix


def _record(cls: Any, fields: dict[str, Any]) -> Any:
    if cls is FileModel:
        fields = upgraded_model(fields)
    if dataclasses.is_dataclass(cls):
        require((f.name for f in dataclasses.fields(cls) if f.name not in OPTIONAL), fields)
    return cls(**fields)


def _estimator(cls: Any, state: dict[str, Any]) -> Any:
    estimator = estimator_from(cls, upgraded_encoder(state))
    if "dual_coef_" in state:
        estimator._rebuild()
    if hasattr(estimator, "cv_results_"):
        estimator.scorer_ = scorers_of(estimator)
    return estimator
