"""An estimator's arguments, as dataclass fields with their defaults and the values allowed."""

import copy
import dataclasses
import inspect
from numbers import Integral, Real
from typing import ClassVar, TypeVar, dataclass_transform

from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)

from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.kernel_choice import Gamma
from jaxsvm.runtime.sizes import MAX_LANDMARKS

T = TypeVar("T")

POSITIVE = Interval(Real, 0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0, None, closed="right")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
FINITE = Interval(Real, None, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="right")
OPEN_FRACTION = Interval(Real, 0, 1, closed="neither")
COUNT = Interval(Integral, 0, None, closed="left")
NEGATIVE_COUNT = Interval(Integral, None, 0, closed="neither")
CLASS_WEIGHTS = (StrOptions({"balanced"}), dict, None)
LANDMARK_COUNT = Interval(Integral, 1, MAX_LANDMARKS, closed="both")


def at_least(least: int) -> Interval:
    """The whole numbers from `least` on."""
    return Interval(Integral, least, None, closed="left")


def unlisted(allowed: object) -> Hidden:
    """A constraint that is accepted, but that error messages do not offer."""
    return Hidden(allowed)


def among(*names: str) -> StrOptions:
    return StrOptions(set(names))


def argument(default: T, *allowed: object, kw_only: bool = True) -> T:
    """`allowed` are scikit-learn's constraints, of which a value must meet one."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"allowed": list(allowed)})


@dataclass_transform(eq_default=False, kw_only_default=True)
class Arguments:
    """It writes a subclass's constructor, which stores the arguments as they are."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # A user's subclass keeps the constructor that it writes or inherits.
        if not cls.__module__.startswith("jaxsvm."):
            return
        own = list(inspect.get_annotations(cls))
        dataclasses.dataclass(cls, init=False, eq=False, repr=False, match_args=False)
        # A dataclass would put inherited arguments first, and positional ones have an order.
        fields = sorted(
            dataclasses.fields(cls), key=lambda field: [*own, field.name].index(field.name)
        )
        in_order = [(field.name, field.type, copy.copy(field)) for field in fields]
        type.__setattr__(
            cls, "__init__", vars(dataclasses.make_dataclass(cls.__name__, in_order))["__init__"]
        )
        with_entries_of(*(base.__doc__ for base in cls.__bases__))(cls)

    @property
    def _parameter_constraints(self) -> dict[str, list[object]]:
        return {field.name: field.metadata["allowed"] for field in dataclasses.fields(self)}

    def _validate_params(self) -> None:
        """Only the arguments that were given, since checking all takes a tenth of a small fit."""
        given = {
            field: value
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not field.default
        }
        allowed = {field.name: field.metadata["allowed"] for field in given}
        values = {field.name: value for field, value in given.items()}
        validate_parameter_constraints(allowed, values, type(self).__name__)


class KernelArguments(Arguments):
    degree: int = argument(3, COUNT)
    gamma: str | Gamma = argument("scale", among("scale", "auto"), NOT_NEGATIVE, "array-like")
    coef0: float = argument(0.0, FINITE)
