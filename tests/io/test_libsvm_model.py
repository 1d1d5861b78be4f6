"""Both directions, against LIBSVM itself."""

import ctypes
import io

import numpy as np
import pytest
from libsvm import svm as binding
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm.cli import main
from jaxsvm.io import read_libsvm_model, write_libsvm_model
from tests.problems import ROWS, classes, rbf

X, NEW = classes()[0] + 0.5, classes(seed=1)[0] + 0.5
# Noise, so that votes tie; and first seen in an order that is not sorted.
LABELS = np.r_[[7, -2, 9, 3], np.random.default_rng(0).choice([7, -2, 9, 3], ROWS - 4)]
TARGETS = {"classes": LABELS, "binary": np.where(LABELS > 5, 1, -1), "numbers": X[:, 0] ** 2}


def libsvm_predict(model, rows, probabilities=False, is_kernel=False):
    """Row by row, since `svmutil.svm_predict` overruns a buffer for ν-SVC."""
    k = model.get_nr_class()
    values = (ctypes.c_double * (k if probabilities else k * (k - 1) // 2))()
    predict = (
        binding.libsvm.svm_predict_probability
        if probabilities
        else binding.libsvm.svm_predict_values
    )
    results = []
    for row in rows.tolist():
        nodes, _ = binding.gen_svm_nodearray(row, isKernel=is_kernel)
        results.append([predict(model, nodes, values), *values])
    return np.array(results)[:, 0], np.array(results)[:, 1:]


def stored_numbers(model):
    """Scores would not do for an exact comparison, since LIBSVM sums them on several threads."""
    k = model.get_nr_class()
    return model.get_labels(), model.rho[: k * (k - 1) // 2], model.get_sv_coef(), model.get_SV()


def trained_file(path, rows, y, options):
    problem = binding.svm_problem(y.tolist(), rows.tolist(), isKernel="-t 4" in options)
    svmutil.svm_save_model(
        str(path), svmutil.svm_train(problem, binding.svm_parameter(f"{options} -q"))
    )
    return svmutil.svm_load_model(str(path))


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ("-s 0 -t 2 -c 10 -b 1", "classes"),
        ("-s 1 -t 2 -n 0.6", "classes"),
        ("-s 0 -t 1 -r 1 -b 1", "binary"),
        ("-s 2 -t 2", "binary"),
        ("-s 3 -t 3 -r -1", "numbers"),
        ("-s 4 -t 0", "numbers"),
    ],
)
def test_reading_and_writing_back(options, targets, tmp_path):
    peer = trained_file(tmp_path / "theirs", X, TARGETS[targets], options)
    ours = read_libsvm_model(tmp_path / "theirs")
    # The file does not say how wide the data is.
    for rows in (NEW, np.c_[NEW, NEW[:, 0]], NEW[:, :2]):
        assert_allclose(
            ours.predict(sparse.csr_matrix(rows)), libsvm_predict(peer, rows)[0], atol=1e-9
        )
    if "-b 1" in options:
        expected = libsvm_predict(peer, NEW, probabilities=True)[1][
            :, np.argsort(peer.get_labels())
        ]
        assert_allclose(ours.predict_proba(NEW), expected, atol=5e-3)

    jaxsvm.save(ours, tmp_path / "saved")
    write_libsvm_model(jaxsvm.load(tmp_path / "saved"), tmp_path / "ours")
    again = svmutil.svm_load_model(str(tmp_path / "ours"))
    assert stored_numbers(again) == stored_numbers(peer)


@pytest.mark.parametrize(
    ("svm", "targets"),
    [
        (jaxsvm.SVC(C=10, break_ties=False, decision_function_shape="ovo"), "classes"),
        (jaxsvm.NuSVC(nu=0.6, break_ties=False), "binary"),
        (jaxsvm.SVR(kernel="poly"), "numbers"),
        (jaxsvm.NuSVR(kernel="linear"), "numbers"),
        (jaxsvm.OneClassSVM(), "binary"),
    ],
)
def test_libsvm_reads_ours_at_full_precision(svm, targets, tmp_path):
    write_libsvm_model(svm.fit(X, TARGETS[targets]), tmp_path / "model")
    predicted, scores = libsvm_predict(svmutil.svm_load_model(str(tmp_path / "model")), NEW)
    assert_allclose(predicted, svm.predict(NEW), atol=1e-11)
    if hasattr(svm, "decision_function"):
        sign = -1 if isinstance(svm, jaxsvm.NuSVC) else 1  # LIBSVM scores its first class
        assert_allclose(sign * scores.squeeze(), svm.decision_function(NEW), atol=1e-11)


def test_precomputed_kernel(tmp_path):
    K, K_new, serials = rbf(X, X, 0.5), rbf(NEW, X, 0.5), np.arange(1, ROWS + 1)
    peer = trained_file(tmp_path / "model", np.c_[serials, K], LABELS, "-t 4")
    ours = read_libsvm_model(tmp_path / "model")
    expected = libsvm_predict(peer, np.c_[serials, K_new], is_kernel=True)[0]
    assert_array_equal(ours.predict(K_new), expected)
    write_libsvm_model(ours, tmp_path / "model")
    again = svmutil.svm_load_model(str(tmp_path / "model"))
    assert_array_equal(libsvm_predict(again, np.c_[serials, K_new], is_kernel=True)[0], expected)


def test_serial_numbers_are_not_taken_for_kernel_values(tmp_path, read):
    K = np.c_[np.arange(1, ROWS + 1), rbf(X, X, 0.5)]
    peer = trained_file(tmp_path / "model", K, LABELS, "-t 4")
    dump_svmlight_file(K, LABELS, content := io.BytesIO())
    data, ours = read(content.getvalue(), "rows"), read_libsvm_model(tmp_path / "model")
    assert "Index 0 numbers the rows" in data.warnings[0]
    with pytest.raises(ValueError, match="serial numbers"):
        ours.predict(data.features)
    expected = libsvm_predict(peer, K, is_kernel=True)[0]
    assert_array_equal(ours.predict(data.features[:, 1:].toarray()), expected)


@pytest.mark.parametrize(("targets", "probability"), [("classes", False), ("binary", True)])
def test_a_different_vote_is_warned_of(targets, probability, tmp_path):
    svm = jaxsvm.SVC(C=10, probability=probability).fit(X, TARGETS[targets])
    with pytest.warns(UserWarning, match="predictions will differ"):
        write_libsvm_model(svm, tmp_path / "model")
    theirs = libsvm_predict(svmutil.svm_load_model(str(tmp_path / "model")), NEW)[0]
    assert (theirs != svm.predict(NEW)).any()
    assert_array_equal(theirs, svm.set_params(break_ties=False).predict(NEW))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    trained_file(path := tmp_path / "model", X[:6], LABELS[:6], "")
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="not a whole LIBSVM model file"):
            read_libsvm_model(path)


@pytest.mark.parametrize("options", ["-c 10", "-b 1", "-s 3", "-t 4"])
def test_the_command_predicts_as_libsvm_does(options, tmp_path, capsys):
    is_kernel, by_chance, serials = options == "-t 4", options == "-b 1", np.arange(1, ROWS + 1)
    rows, new = X, np.c_[NEW, NEW[:, 0]]  # with a feature that no support vector has
    if is_kernel:
        rows, new = (np.c_[serials, rbf(part, X, 0.5)] for part in (X, NEW))
    peer = trained_file(tmp_path / "model", rows, classes(3)[1], options)
    dump_svmlight_file(new, LABELS, str(tmp_path / "rows"), zero_based=is_kernel)
    command = ["predict", str(tmp_path / "model"), str(tmp_path / "rows")]
    assert main(command + ["--probability"] * by_chance) == 0
    printed = np.loadtxt(capsys.readouterr().out.split()[by_chance:], delimiter=",", ndmin=2)
    labels, chances = libsvm_predict(peer, new, by_chance, is_kernel)
    if by_chance:  # LIBSVM couples the pairs only to within 0.005
        assert_allclose(printed[:, 1:], chances, atol=5e-3)
        labels = printed[:, 1:].argmax(axis=1)
    assert_allclose(printed[:, 0], labels, atol=1e-9)


def test_what_libsvm_cannot_hold(tmp_path):
    for svm, y, message in [
        (jaxsvm.SVC(), LABELS.astype(str), "integers"),
        (jaxsvm.SVC(kernel=jaxsvm.kernels.RBF([1.0, 2.0, 3.0])), LABELS, "no kernel like"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_libsvm_model(svm.fit(X, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_damaged_files_get_only_clear_errors(tmp_path):
    path, generator = tmp_path / "model", np.random.default_rng(0)
    trained_file(path, X[:12], LABELS[:12], "-b 1")
    content, refused = path.read_bytes(), 0
    junk = [b"", b"-", b"\n", b" ", b"nan", b"9" * 30, b":", b"\xff", b"99999999999:1 ", b"0"]
    for start in generator.integers(len(content), size=400):
        end = start + generator.choice([0, 1, 5, 10**6])
        path.write_bytes(content[:start] + junk[generator.integers(len(junk))] + content[end:])
        try:
            assert read_libsvm_model(path).n_support_.sum() == 12
        except ValueError as error:
            refused += "not a whole LIBSVM model file" in str(error) or pytest.fail(str(error))
    assert refused > 200
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"))
    assert read_libsvm_model(path).classes_.tolist() == [-2, 3, 7, 9]


def test_a_bad_support_vector_is_named_by_its_line(tmp_path):
    trained_file(path := tmp_path / "model", X[:6], LABELS[:6], "")
    content = path.read_text(encoding="utf-8")
    path.write_text(content.rstrip() + " 9:x\n", encoding="utf-8")
    with pytest.raises(ValueError, match=f"line {len(content.splitlines())}: '9:x' is not"):
        read_libsvm_model(path)


def test_a_model_may_have_no_support_vector(tmp_path):
    peer = trained_file(tmp_path / "model", X, TARGETS["numbers"], "-s 3 -p 1000")
    assert peer.get_nr_sv() == 0
    assert_allclose(
        read_libsvm_model(tmp_path / "model").predict(NEW), libsvm_predict(peer, NEW)[0]
    )


def test_a_row_of_kernel_values_must_state_its_zeros(tmp_path, capsys):
    trained_file(tmp_path / "model", np.c_[[1, 2], np.eye(2)], np.array([5, 7]), "-t 4")
    command = ["predict", str(tmp_path / "model"), str(rows := tmp_path / "rows")]
    rows.write_text("0:1 1:0 2:1\n0:2 1:1 2:0\n", encoding="utf-8")
    assert (main(command), capsys.readouterr().out.split()) == (0, ["7", "5"])
    rows.write_text("0:1 1:0 2:1\n0:2 1:1\n", encoding="utf-8")
    assert main(command) != 0
    assert "line 2: the model has a precomputed kernel" in capsys.readouterr().err
