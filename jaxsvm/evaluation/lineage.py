"""Which of the caller's columns each feature in a pipeline comes from."""

import re
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from jaxsvm.evaluation.chain import Chain, is_file_model


class Lineage(NamedTuple):
    """The caller's columns, followed through a chain until a step such as PCA mixes them.

    Attributes
    ----------
    names : list of str
        The caller's columns.
    owners : ndarray
        For each feature that `head` gives, the index of its column in `names`.
    head : Chain
        The steps through which the columns were followed.
    tail : Chain
        The other steps, and the estimator.
    """

    names: list[str]
    owners: np.ndarray
    head: Chain
    tail: Chain

    @staticmethod
    def of(chain: Chain, X: Any) -> "Lineage":
        """Follow the columns of X, which are rows as the chain takes them."""
        steps, count = chain.steps, 0
        names = _input_names(steps[0] if steps else chain.last)
        if not names and steps and hasattr(steps[0], "get_feature_names_out"):
            # A vectoriser takes documents, which have no columns but their words.
            names, count = list(steps[0].get_feature_names_out()), 1
        names = names or _numbered(int(np.prod(np.shape(X)[1:])))
        frame = frame_or_none(X)
        if frame is not None and names == _numbered(len(frame.columns)):
            names = list(map(str, frame.columns))
        owners = np.arange(len(names))
        while count < len(steps) and (sources := _sources(steps[count])) is not None:
            owners, count = owners[sources], count + 1
        head, tail = chain._replace(steps=steps[:count]), chain._replace(steps=steps[count:])
        return Lineage(names, owners, head, tail)


def frame_or_none(X: Any) -> nw.DataFrame | None:
    """Return X as a narwhals frame, if it is a frame of any library."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def schema_of(step: Any) -> Any:
    """Return the schema of a `FileModel` or a `TableEncoder`, or None for any other step."""
    return step.schema if is_file_model(step) else getattr(step, "_schema", None)


def _numbered(count: int) -> list[str]:
    """Return scikit-learn's names for columns that have none."""
    return [f"x{k}" for k in range(count)]


def _input_names(step: Any) -> list[str]:
    """Return the columns that a step was fitted on. The list is empty if it does not say."""
    if (schema := schema_of(step)) is not None:
        return list(schema.input_names)
    return list(getattr(step, "feature_names_in_", _numbered(getattr(step, "n_features_in_", 0))))


def _sources(step: Any) -> np.ndarray | None:
    """Return the index of the one input behind each of a step's outputs, or None if it mixes them.

    scikit-learn's steps show the input only in an output's name, such as `age` or `colour_red`.
    """
    inputs = {name: index for index, name in enumerate(_input_names(step))}
    if (schema := schema_of(step)) is not None:
        return np.array([inputs[name] for name in schema.sources])
    if hasattr(step, "transformers_"):
        return _sources_by_transformer(step, list(inputs))
    try:
        outputs = step.get_feature_names_out()
    except AttributeError:
        return None
    found = []
    for name in outputs:
        # The source is the longest prefix of the name that is an input.
        prefixes = [name[: cut.start()] for cut in re.finditer("[_=]|$", name)]
        found.append(next((inputs[prefix] for prefix in prefixes[::-1] if prefix in inputs), -1))
    return None if -1 in found else np.array(found)


def _sources_by_transformer(step: Any, names: list[str]) -> np.ndarray | None:
    """Return the `_sources` of a `ColumnTransformer` whose inputs have these names."""
    indices, found = pd.DataFrame([range(len(names))], columns=names), []
    for name, transformer, columns in step.transformers_:
        outputs = step.output_indices_[name]
        if n_outputs := outputs.stop - outputs.start:
            inputs = np.ravel(_safe_indexing(indices, columns, axis=1))
            sources = np.zeros(n_outputs, int) if len(inputs) == 1 else _sources(transformer)
            if sources is None:
                return None
            found.append(inputs[sources])
    return np.concatenate(found)
