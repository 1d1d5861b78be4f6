"""`help()` on an estimator or a fitting function tells the truth about all of its parameters."""

import ast
import inspect
import re

import numpy as np
import pytest

import jaxsvm
from jaxsvm.fitting.docstrings import with_entries_of
from tests.problems import classes

PLAIN = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
PLAIN += ["LinearSVC", "LinearSVR", "NystromSVC", "NystromSVR", "RankSVM"]
TUNERS = [name for name in jaxsvm.__all__ if name.startswith("Tuned")]
FUNCTIONS = [name for name in jaxsvm.__all__ if name.startswith("fit_")]


def entries(documented, heading):
    """Return the rest of each entry's first line, by the entry's name."""
    _, _, text = inspect.getdoc(documented).partition(f"{heading}\n{'-' * len(heading)}\n")
    section = re.split(r"^\w+\n-{3,}$", text, flags=re.MULTILINE)[0]
    return dict(re.findall(r"^\*{0,2}(\w+)(.*)", section, re.MULTILINE))


@pytest.mark.parametrize("name", [*PLAIN, *TUNERS, *FUNCTIONS])
def test_every_parameter_is_described_with_its_default(name):
    documented = getattr(jaxsvm, name)
    described, parameters = (
        entries(documented, "Parameters"),
        inspect.signature(documented).parameters,
    )
    assert list(described) == list(parameters)
    for own in parameters.values():
        if own.default is not own.empty:
            stated = described[own.name].rpartition("default=")[2]
            assert (np.inf if stated == "inf" else ast.literal_eval(stated)) == own.default, (
                own.name
            )


@pytest.mark.parametrize("name", PLAIN)
def test_every_fitted_attribute_is_described(name):
    (X, y), svm = classes(), getattr(jaxsvm, name)()
    svm.fit(X, y, np.ones(len(y)))
    fitted = {own for own in dir(svm) if re.fullmatch(r"[a-z]\w*_", own)}
    assert fitted <= set(entries(type(svm), "Attributes"))


def test_an_entry_of_ones_own_comes_before_a_shared_one():
    shared = """
    Parameters
    ----------
    a : int
        Shared.
    b : int
        Shared, in two

        paragraphs.
    unused : int
        Shared.
    """

    @with_entries_of(shared, None)
    def function(b, a):
        """Summary.

        Parameters
        ----------
        a : float
            Its own.

        Returns
        -------
        int
        """

    assert function.__doc__ == (
        "Summary.\n\nParameters\n----------\nb : int\n    Shared, in two\n\n    paragraphs.\n"
        "a : float\n    Its own.\n\nReturns\n-------\nint"
    )
