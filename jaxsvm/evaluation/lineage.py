"""Which of the caller's columns each feature in a pipeline comes from."""

import re
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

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

    scikit-learn's steps show it only in their names: `age`, `scaler__age` or `colour_red`.
    """
    places = {name: place for place, name in enumerate(_inputs_of(step) or ())}
    if (schema := _schema_of(step)) is not None:
        return np.array([places[name] for name in schema.sources])
    try:
        outputs = step.get_feature_names_out()
    except AttributeError:
        return None
    prefixes = [f"{name}__" for name, *_ in getattr(step, "transformers_", ())]
    found = []
    for output in outputs:
        name = output.removeprefix(next(filter(output.startswith, prefixes), ""))
        stems = [name, *(name[: cut.start()] for cut in reversed(list(re.finditer("[_=]", name))))]
        found.append(next((places[stem] for stem in stems if stem in places), -1))
    return None if -1 in found else np.array(found)
