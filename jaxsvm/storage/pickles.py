"""Pickles that hold a model file's version and its names, and so pin no path but `restored`'s."""

import inspect

from jaxsvm.storage.classes import ESTIMATORS, RECORDS, class_named, is_among
from jaxsvm.storage.fields import Fields
from jaxsvm.storage.migration import upgraded
from jaxsvm.storage.serialiser import JSON, VERSION, decode, encode


class Stored:
    """An estimator whose pickles go through the model file's serialiser and migrations."""

    def __reduce__(self) -> tuple[object, ...]:
        objects: Fields = {}
        state = encode(self.__getstate__(), objects, in_pickle=True)
        kind = type(self).__name__ if is_among(ESTIMATORS | RECORDS, self) else type(self)
        return restored, (kind,), (VERSION, state, objects)

    def __setstate__(self, state: tuple[int, JSON, Fields] | Fields) -> None:
        # Before version 5, the state was the attributes themselves.
        version, fields = (
            (1, state) if isinstance(state, dict) else (state[0], decode(*state[1:], state[0]))
        )
        # An argument that is newer than the pickle takes its default.
        arguments = inspect.signature(type(self)).parameters.values()
        defaults = {own.name: own.default for own in arguments if own.default is not own.empty}
        vars(self).update(defaults | upgraded(type(self), fields, version))


def restored(kind: str | type) -> object:
    """A blank instance, of a listed class or of a user's subclass."""
    return object.__new__(class_named(kind) if isinstance(kind, str) else kind)
