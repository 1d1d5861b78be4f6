"""The course at reduced size, with its computed answers checked."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal

from experiments.course import e08_preprocessing, e09_tuning, e12_sentiment
from experiments.course.lab import BREAST_CANCER, Lab
from experiments.course.runner import EXPERIMENTS, run, write_report

LAB = Lab(quick=True)


@pytest.fixture
def answers(tmp_path):
    def answers(number, lab=LAB):
        reports = run([EXPERIMENTS[number - 1]], lab, tmp_path)
        answers.text = write_report(reports, lab, tmp_path).read_text(encoding="utf-8")
        return reports[EXPERIMENTS[number - 1]].values

    return answers


def column(rows, name):
    return np.array([row[name] for row in rows])


def test_hard_margin(answers, tmp_path):
    primal, dual = answers(1), answers(2)
    peer = sklearn.svm.SVC(kernel="linear", C=1e6, tol=1e-8).fit(*LAB.linsep())
    assert_allclose([*primal["w"], primal["b"]], [*peer.coef_[0], *peer.intercept_], atol=1e-4)
    assert_array_equal(primal["active_rows"], np.sort(peer.support_))
    assert max(dual["largest_difference"], abs(dual["gap"])) < 1e-4
    biases = [dual["mean_over_support_vectors"], dual["from_two_points"], *dual["range_of_b"]]
    assert_allclose(biases, primal["b"], atol=1e-6)
    assert "Stand-ins" in answers.text
    assert (tmp_path / "01_primal.png").exists()


def test_inseparable(answers):
    values = answers(3)
    assert values["primal_status"] == values["dual_status"] == "not separable"
    assert_allclose(column(values["ray"], "dual objective"), column(values["ray"], "Σα"), rtol=1e-4)


def test_soft_margin(answers):
    hinge = answers(4)["hinge"]
    assert all((np.diff(column(hinge, name)) < 0).all() for name in ("margin", "Σξ"))
    peer = sklearn.svm.SVC(kernel="linear", tol=1e-8).fit(*LAB.nlinsep())
    assert_allclose(hinge[2]["w"], peer.coef_[0], atol=1e-4)


@pytest.mark.usefixtures("optimised")
def test_kernels(answers):
    values = answers(5)
    for row in values["polynomial"] + values["rbf"]:
        kernel = (
            {"kernel": "poly", "degree": row["d"], "gamma": 1}
            if "d" in row
            else {"gamma": 0.5 / row["σ"] ** 2}
        )
        peer = sklearn.svm.SVC(C=row["C"], coef0=1, tol=1e-8, **kernel).fit(*LAB.nlinsep())
        assert row["support vectors"] == len(peer.support_)
    assert column(answers(6)["functions"], "may be a kernel").tolist() == [True] * 3 + [False] * 2


@pytest.mark.usefixtures("optimised")
def test_breast_cancer(answers, tmp_path):
    values = answers(7)
    train, test = (
        pd.read_csv(tmp_path / f"bcw_{part}.csv").to_numpy() for part in ("train", "test")
    )
    assert (len(train), len(test)) == (400, 299)
    peer = sklearn.svm.SVC(kernel="linear", tol=1e-8).fit(train[:, :-1], train[:, -1])
    assert_allclose(
        values["errors"][0]["test error"], 100 - 100 * peer.score(test[:, :-1], test[:, -1])
    )
    means = values["splits"][0]
    for name, centre, spread in (
        ("train error", 2.6, 0.7),
        ("test error", 3.8, 1),
        ("support vectors", 31, 6),
    ):
        assert abs(means[name] - centre) < spread


def test_nine_cells_agree_with_scikit_learn(answers):
    for row, (cell, data, _) in zip(answers(8)["cells"], e08_preprocessing.cells(LAB), strict=True):
        peer = sklearn.svm.SVC(kernel=cell["kernel"], **e08_preprocessing.KERNELS[cell["kernel"]])
        assert data.errors(peer.fit(data.X, data.y)).items() <= row.items()


def test_tuning_never_reads_the_test_rows(answers, monkeypatch):
    honest = answers(9)["cross-validation"]
    assert (column(honest, "test error") < 6).all()
    flipped = [
        (c, data._replace(y_test=-data.y_test), svm)
        for c, data, svm in e08_preprocessing.cells(LAB)
    ]
    monkeypatch.setattr(e09_tuning, "cells", lambda _: flipped)
    misled = answers(9)["cross-validation"]
    assert_array_equal(column(misled, "C"), column(honest, "C"))
    assert (column(misled, "test error") > 94).all()


def test_tuning_on_the_test_rows_flatters(answers):
    values = answers(10)
    assert values["optimism"] > 2 * values["standard_error"] > 0


def test_kkt(answers):
    values = answers(11)
    fitted, spoilt = (max(list(row.values())[1:]) for row in values["residuals"])
    assert fitted < 1e-6 < 1 < spoilt
    assert_allclose([values["minimum"], *values["at"]], [0.5, -0.5, 0.5])


def test_sentiment(answers, tmp_path):
    answers(12)
    assert "Skipped" in answers.text
    generator, words = (
        np.random.default_rng(0),
        np.array(["awful", "bad", "film", "plot", "good", "superb"]),
    )
    lines = [
        f"{' '.join(generator.choice(words[2 * (k % 2) :][:4], 3))}\x85!\t{k % 2}"
        for k in range(150)
    ]
    (tmp_path / "films.txt").write_text(
        "Sentence\tLabel\r\n\r\n" + "\r\n".join(lines), encoding="utf-8-sig"
    )
    values = answers(12, Lab(sentences=tmp_path))
    data, _ = e12_sentiment.bag_of_words(tmp_path, 0)
    peer = sklearn.svm.SVC(kernel="linear", C=0.3).fit(data.X, data.y)
    assert (values["train"], values["svm"]) == (120, 100 * peer.score(data.X_test, data.y_test))
    assert min(values["svm"], values["perceptron"]) > 80


def test_a_students_own_files(tmp_path):
    (X, y), table = LAB.linsep(), pd.read_csv(BREAST_CANCER)
    arrays = {
        "classA": X[y > 0].T,
        "classB": X[y < 0].T,
        "x": X.T,
        "y": y,
        "permute": np.arange(100),
    }
    scipy.io.savemat(tmp_path / "linsep.mat", arrays)
    table.to_csv(tmp_path / "bcw.asc", sep=" ", header=False, index=False, na_rep="?")
    own = Lab(linsep_file=tmp_path / "linsep.mat", cancer_file=tmp_path / "bcw.asc")
    assert_array_equal(np.c_[own.linsep()], np.c_[X, y])
    assert_array_equal(own.cancer().X, LAB.cancer().X)
