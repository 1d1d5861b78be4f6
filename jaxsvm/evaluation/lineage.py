"""Which of the caller's columns each feature in a pipeline comes from."""

import re
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from jaxsvm.evaluation.chain import Chain, is_file_model


class Lineage(NamedTuple):
    """The caller's columns, followed through the first steps of a chain.

    They are lost at a step that mixes them, such as PCA.
    """

    names: list[str]
    owners: np.ndarray  # for each feature that those steps give, its column's place in `names`
    head: Chain  # with those steps
    tail: Chain  # with the rest

    @staticmethod
    def of(chain: Chain, X: Any) -> "Lineage":
        """X are rows as the chain takes them."""
        steps, count = chain.steps, 0
        names = _inputs_of(steps[0] if steps else chain.last)
        if names is None and steps and hasattr(steps[0], "get_feature_names_out"):
            # A vectoriser takes documents, which have no columns but their words.
            names, count = list(steps[0].get_feature_names_out()), 1
        frame = frame_or_none(X)
        if names is None:
            names = [f"x{k}" for k in range(int(np.prod(np.shape(X)[1:])))]
        is_unnamed = names == [f"x{k}" for k in range(len(names))]
        if is_unnamed and frame is not None and len(frame.columns) == len(names):
            names = list(map(str, frame.columns))
        owners = np.arange(len(names))
        while count < len(steps) and (places := _sources_of(steps[count])) is not None:
            owners, count = owners[places], count + 1
        head, tail = (chain._replace(steps=part) for part in (steps[:count], steps[count:]))
        return Lineage(names, owners, head, tail)


def frame_or_none(X: Any) -> nw.DataFrame | None:
    """X as a frame, if it is one of any library."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _schema_of(step: Any) -> Any:
    return step.schema if is_file_model(step) else getattr(step, "_schema", None)


def _inputs_of(step: Any) -> list[str] | None:
    """The names of the columns that a step was fitted on, if it had any columns."""
    if (schema := _schema_of(step)) is not None:
        return list(schema.input_names)
    if hasattr(step, "feature_names_in_"):
        return list(step.feature_names_in_)
    return [f"x{k}" for k in range(getattr(step, "n_features_in_", 0))] or None


def _sources_of(step: Any) -> np.ndarray | None:
    """For each feature that a step gives, the place of its one input, or None if there is none.

    scikit-learn's steps show it only in their names, such as `age` or `colour_red`.
    """
    places = {name: place for place, name in enumerate(_inputs_of(step) or ())}
    if (schema := _schema_of(step)) is not None:
        return np.array([places[name] for name in schema.sources])
    if hasattr(step, "transformers_"):
        return _by_transformer(step, list(places))
    try:
        outputs = step.get_feature_names_out()
    except AttributeError:
        return None
    found = []
    for name in outputs:
        stems = [name, *(name[: cut.start()] for cut in reversed(list(re.finditer("[_=]", name))))]
        found.append(next((places[stem] for stem in stems if stem in places), -1))
    return None if -1 in found else np.array(found)


def _by_transformer(step: Any, names: list[str]) -> np.ndarray | None:
    """`_sources_of` a `ColumnTransformer`."""
    places, found = pd.DataFrame([range(len(names))], columns=names), []
    for name, transformer, columns in step.transformers_:
        if not (count := (span := step.output_indices_[name]).stop - span.start):
            continue
        given = np.ravel(_safe_indexing(places, columns, axis=1))
        if (own := np.zeros(count, int) if len(given) == 1 else _sources_of(transformer)) is None:
            return None
        found.append(given[own])
    return np.concatenate(found)
