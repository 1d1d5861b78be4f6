import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxsvm

ROOT = Path(__file__).parents[1]
# `__init__` is the top of the package, whose names come from every layer before it.
LAYERS = """
__version__ kernel_names native runtime rows kernels gram problem solvers implicit primal solve
models batch fitting selection storage estimators onnx_graph preprocessing evaluation io plot
__init__ cli
"""


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
                if not alias.asname:  # `import a.b` gives access to all of `a`.
                    yield alias.name.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def forbidden_imports(path, layer):
    layers = LAYERS.split()
    allowed = layers[: layers.index(layer) + 1]
    for name in imports_of(path):
        package, module, *_ = [*name.split("."), ""]
        source = module if module in layers else "__init__"
        if (package == "jaxsvm" and source not in allowed) or name.startswith("sklearn.svm"):
            yield name


def test_each_layer_imports_only_from_those_before_it():
    for path in set((ROOT / "jaxsvm").rglob("*.py")) - set((ROOT / "jaxsvm").glob("__*")):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        assert list(forbidden_imports(path, layer)) == [], path


@pytest.mark.parametrize(
    "line",
    ["import jaxsvm", "import jaxsvm.kernels", "from jaxsvm import SVC", "from jaxsvm import io"],
)
def test_the_top_of_the_package_is_no_way_round_the_layers(line, tmp_path):
    (path := tmp_path / "module.py").write_text(line, encoding="utf-8")
    assert list(forbidden_imports(path, "solvers"))
    assert not list(forbidden_imports(path, "cli"))


def test_experiments_use_only_the_public_api():
    """The soak run and the shortcuts' benchmark also patch a constant, to measure what it does."""
    for path in (ROOT / "experiments").rglob("*.py"):
        for name in imports_of(path):
            package, *parts = name.split(".")
            assert package != "jaxsvm" or not parts or parts[0] in jaxsvm.__all__, f"{path}: {name}"


def test_the_core_loads_little_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxsvm
jaxsvm.fit_svc, jaxsvm.fit_multiclass, jaxsvm.kernels, jaxsvm.sweep
assert not {"jaxopt", "sklearn", "pandas", "matplotlib"} & set(sys.modules)
for name in jaxsvm.__all__:
    getattr(jaxsvm, name)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_tuning_and_scoring_a_classifier_never_import_the_metrics():
    program = """
import sys, jaxsvm
from tests.problems import classes
assert jaxsvm.TunedSVC(max_steps=1).fit(*classes()).score(*classes()) > 0.7
assert not {"sklearn.metrics", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_no_two_classes_share_a_name():
    trees = (
        ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "jaxsvm").rglob("*.py")
    )
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name in set(names) if names.count(name) > 1] == []
