"""Building with no compiler, and what then runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAM = """
import warnings, jaxsvm, sklearn.svm
from jaxsvm.cli import main
from tests.problems import classes
X, y = classes(3)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    fits = [jaxsvm.SVC(C=C, tol=1e-6).fit(X, y) for C in (1, 2)]
peer = sklearn.svm.SVC(C=2, tol=1e-6).fit(X, y)
assert abs(fits[1].decision_function(X) - peer.decision_function(X)).max() < 1e-4
print(*(warning.message for warning in caught if warning.category is UserWarning), sep="\\n")
main(["--version"])
"""


def test_with_no_compiler_the_build_succeeds_and_the_jax_solvers_run(tmp_path):
    unbuilt = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "jaxsvm", tmp_path / "jaxsvm", ignore=unbuilt)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "setup.py", "--quiet", "build", "--build-lib", "built"]
    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    subprocess.run(build, check=True, cwd=tmp_path, env=os.environ | missing, capture_output=True)

    # -S, since an editable install would find the library of the checkout.
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "built"), *sys.path])}
    run = [sys.executable, "-S", "-c", PROGRAM]
    output = subprocess.check_output(run, cwd=tmp_path / "built", env=os.environ | path, text=True)
    warning, version = output.splitlines()
    assert "native solvers are missing (they were not built)" in warning
    assert version.endswith("no native solvers (they were not built)")
