"""An estimator's arguments, as dataclass fields with their defaults and their allowed values."""

import copy
import dataclasses
import inspect
from numbers import Integral, Real
from typing import ClassVar, TypeVar, dataclass_transform

from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.runtime.sizes import MAX_LANDMARKS

T = TypeVar("T")

POSITIVE = Interval(Real, 0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0, None, closed="right")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
FINITE = Interval(Real, None, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="right")
OPEN_FRACTION = Interval(Real, 0, 1, closed="neither")
COUNT = Interval(Integral, 0, None, closed="left")
CLASS_WEIGHTS = (StrOptions({"balanced"}), dict, None)
LANDMARK_COUNT = Interval(Integral, 1, MAX_LANDMARKS, closed="both")


def at_least(least: int) -> Interval:
    """Return the constraint of being a whole number from `least` on."""
    return Interval(Integral, least, None, closed="left")


def among(*names: str) -> StrOptions:
    """Return the constraint of being one of these strings."""
    return StrOptions(set(names))


def argument(default: T, *allowed: object, kw_only: bool = True) -> T:
    """Declare an argument, whose value must meet one of scikit-learn's constraints in `allowed`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"allowed": list(allowed)})


@dataclass_transform(eq_default=False, kw_only_default=True)
class Arguments:
    """A base class that gives each subclass a constructor from the arguments that it declares.

    The constructor only stores them, as scikit-learn requires. The subclass's docstring gains the
    entries that its bases have for their own arguments and attributes.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]
    _own_docstring: ClassVar[str | None]

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # A user's subclass keeps the constructor that it writes or inherits.
        if not cls.__module__.startswith("jaxsvm."):
            return
        dataclasses.dataclass(cls, init=False, eq=False, repr=False, match_args=False)
        # A dataclass would put inherited arguments first, and here a class's own come first.
        order = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
        fields = sorted(dataclasses.fields(cls), key=lambda field: order.index(field.name))
        in_order = [(field.name, field.type, copy.copy(field)) for field in fields]
        constructor = vars(dataclasses.make_dataclass(cls.__name__, in_order))["__init__"]
        type.__setattr__(cls, "__init__", constructor)
        # The docstring is kept as it was written, since it may describe arguments of subclasses.
        cls._own_docstring = cls.__doc__
        with_entries_of(*(vars(base).get("_own_docstring") for base in cls.__mro__))(cls)

    def _validate_params(self) -> None:
        """Check the arguments that were given. Checking the defaults too would slow a small fit."""
        given, allowed = {}, {}
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                given[field.name], allowed[field.name] = value, field.metadata["allowed"]
        validate_parameter_constraints(allowed, given, type(self).__name__)
