"""Pickles that use a model file's version and names, so that later releases can open them.

Such a pickle names only one object of this package, `restored`, which therefore must not move.
"""

import inspect

from jaxsvm.storage.classes import ESTIMATORS, RECORDS, class_named, is_among
from jaxsvm.storage.fields import Fields
from jaxsvm.storage.migration import upgraded
from jaxsvm.storage.serialiser import JSON, VERSION, decode, encode


class Stored:
    """An estimator whose pickles go through the model file's serialiser and migrations."""

    def __reduce__(self) -> tuple[object, ...]:
        """Encode our own records, and leave every other object for pickle itself to store."""
        objects: Fields = {}
        state = encode(self.__getstate__(), objects, in_pickle=True)
        kind = type(self).__name__ if is_among(ESTIMATORS | RECORDS, self) else type(self)
        return restored, (kind,), (VERSION, state, objects)

    def __setstate__(self, state: tuple[int, JSON, Fields] | Fields) -> None:
        """Restore the attributes, and migrate those of an earlier version."""
        if isinstance(state, dict):  # Before version 5, the state was the attributes themselves.
            version, fields = 1, state
        else:
            version, description, objects = state
            fields = decode(description, objects, version)
        # An argument that is newer than the pickle takes its default.
        arguments = inspect.signature(type(self)).parameters.values()
        defaults = {own.name: own.default for own in arguments if own.default is not own.empty}
        vars(self).update(defaults | upgraded(type(self), fields, version))


def restored(kind: str | type) -> object:
    """Return a blank instance of a listed class or of a user's subclass."""
    return object.__new__(class_named(kind) if isinstance(kind, str) else kind)
