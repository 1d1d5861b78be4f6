"""The table of flags: each has help, and each that a model accepts reaches its estimator."""

import itertools
import shlex

import numpy as np
import pytest

import jaxsvm
from jaxsvm.cli.arguments import COMMANDS, parse
from jaxsvm.cli.estimators import _arguments, _estimator
from jaxsvm.cli.flags import TYPES, sections
from jaxsvm.evaluation.chain import best_of

# Each has the estimator's argument that it sets, with the value.
SETTINGS = {
    "-C 7": ("C", 7),
    "--nu 0.3": ("nu", 0.3),
    "--epsilon 0": ("epsilon", 0),
    "--gamma 4": ("gamma", 4),
    "--kernel rbf --sigma 0.5": ("gamma", 2),
    "--kernel poly --degree 2": ("degree", 2),
    "--kernel poly --coef0 3": ("coef0", 3),
    "--quantile 0.9": ("quantile", 0.9),
    "--probability": ("probability", True),
    "--balanced": ("class_weight", "balanced"),
    "--per-feature": ("per_feature", True),
    "--scoring r2": ("scoring", "r2"),
    "--solver smo": ("solver", "smo"),
    "--tol 0.5": ("tol", 0.5),
    "--max-time 9": ("max_time", 9),
    "--cv 3": ("cv", 3),
}


@pytest.mark.parametrize("flags", SETTINGS)
def test_a_flag_is_refused_or_reaches_the_estimator(flags):
    (name, value), n_accepted = SETTINGS[flags], 0
    models = itertools.product(("fit", "tune"), TYPES, ("", "--kernel rbf --landmarks 9"))
    for command, kind, landmarks in models:
        try:
            options = parse(f"{command} rows.csv --type {kind} {landmarks} {flags}".split())
        except SystemExit:
            continue
        params = _estimator(options, _arguments(options, np.arange(4.0))).get_params()
        assert params[name] == value, (command, kind, landmarks)
        assert not landmarks or params["n_landmarks"] == 9
        n_accepted += 1
    assert n_accepted


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_each_flag_and_its_examples_are_valid(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0
    for flag in itertools.chain(*sections(command).values()):
        if command in flag.commands:
            assert " ".join(flag.keywords["help"].split()[:3]) in " ".join(out.split())
    for example in COMMANDS[command][1:]:
        assert f"jaxsvm {command} {example}" in out
        assert parse([command, *shlex.split(example)]).command == command


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test test.csv --test-fraction 0", "give --test or --test-fraction, not both"),
        ("--seed -1", "must be from 0 to 4294967295"),
        ("--epsilon nan", "must be a number"),
        ("-C many", "must be positive, got many"),
        ("--kernel poly --sigma 1", "--sigma needs --kernel rbf or exponential"),
    ],
)
def test_a_usage_error_has_the_status_2(run, flags, message):
    status, out, err = run(f"fit train.csv {flags}")
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("command", ["fit", "sweep -C 1 --gamma 0.5"])
def test_the_seed_chooses_the_folds_of_a_calibration(command, run):
    assert run(f"{command} --probability train.csv --seed 5 --out model")[0] == 0
    assert best_of(jaxsvm.load("model").estimator).random_state == 5
