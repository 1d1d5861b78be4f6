"""Building with no compiler or with one that fails, and what then runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.fixture
def checkout(tmp_path):
    unbuilt = shutil.ignore_patterns("*.so", "*.pyd", "*.log", "__pycache__")
    shutil.copytree(ROOT / "jaxsvm", tmp_path / "jaxsvm", ignore=unbuilt)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def build(checkout, *command, **settings):
    settings = os.environ | {"JAXSVM_REQUIRE_NATIVE": "0"} | settings
    run = [sys.executable, "setup.py", "--quiet", *command]
    return subprocess.run(run, cwd=checkout, env=settings, capture_output=True, text=True)


def output_of(program, folder):
    # -S, since an editable install would find the library of the checkout.
    path = {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    run = [sys.executable, "-S", "-c", program]
    return subprocess.check_output(run, cwd=folder, env=os.environ | path, text=True)


def test_with_no_compiler_the_build_succeeds_and_the_jax_solvers_run(checkout):
    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    assert build(checkout, "build", "--build-lib", "built", **missing).returncode == 0
    warning, version = output_of(PROGRAM, checkout / "built").splitlines()
    assert "native solvers are missing (they were not built)" in warning
    assert "Install a C++17 compiler" in warning
    assert version.endswith("no native solvers (they were not built)")


def test_a_failed_build_shows_the_compilers_own_error(checkout):
    native, in_place = checkout / "jaxsvm" / "native", ("build_ext", "--inplace")
    for source in native.glob("*.cc"):
        source.write_text("")
    assert build(checkout, *in_place).returncode == 0  # its library must not outlive the failure
    (native / "smo.cc").write_text("#warning a remark\n#error the true cause\n")

    required = build(checkout, *in_place, JAXSVM_REQUIRE_NATIVE="1")
    assert required.returncode != 0
    assert "the true cause" in required.stderr

    assert build(checkout, *in_place).returncode == 0
    program = "import sys, jaxsvm.native; sys.stderr = sys.stdout; jaxsvm.native.is_available()"
    warning = output_of(program, checkout)
    assert "the true cause" in warning
    assert str(native / "build.log") in warning
    assert "Install a C++17 compiler" not in warning

    (native / "smo.cc").write_text("")
    assert build(checkout, *in_place).returncode == 0
    assert not (native / "build.log").exists()
