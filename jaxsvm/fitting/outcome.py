"""A solver's status, as the warning or the error that a user sees."""

import math
import warnings

from sklearn.exceptions import ConvergenceWarning

from jaxsvm.solvers.report import Report

_ERRORS = {
    "not separable": "The data is not separable with this kernel: no hard margin parts its "
    "classes, or no tube of this epsilon holds its targets. Use a finite C.",
    "overflow": "The kernel overflows on this data. Scale the features, or lower gamma or degree.",
    "zero margin": "The classes overlap so much that the margin is zero at this nu. Raise nu, or "
    "use SVC.",
}
_CONDITIONING = "Scale the features, lower C or raise tol"
_REMEDIES = {
    "iteration limit": "Raise max_iter, scale the features or lower C",
    "time limit": "Raise max_time, scale the features or lower C. For very many rows, NystromSVC "
    "and NystromSVR approximate an exact kernel fit much sooner",
    "stalled": _CONDITIONING,
    "precision limit": f"Rounding in the kernel values is larger than tol. {_CONDITIONING}",
}


def raise_or_warn(report: Report, what: str = "The fit") -> None:
    """Raise ValueError if a fit has no usable model, and warn if it stopped short of `tol`."""
    status = str(report.status)
    if status in _ERRORS:
        raise ValueError(_ERRORS[status])
    if status != "solved":
        distance = (
            f"the KKT violation is {report.kkt_violation:.2g} and the relative duality gap is "
            f"{report.duality_gap:.2g}"
        )
        if math.isnan(report.kkt_violation):
            distance = "there was no time to certify the model, so its duality gap is unknown"
        warnings.warn(
            f"{what} did not converge ({status}): after {report.iterations} iterations {distance}. "
            f"{_REMEDIES[status]}.",
            ConvergenceWarning,
            stacklevel=2,
        )
