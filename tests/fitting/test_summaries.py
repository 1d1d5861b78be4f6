"""What a model prints in a notebook."""

import jax
import numpy as np

import jaxsvm
from jaxsvm import kernels
from tests.problems import classes, signs


def test_a_model_and_its_report_print_their_true_status_and_no_array():
    X, y = signs(d=40)
    kernel = kernels.RBF(np.full(40, 5.0))
    models = {
        "solved": [
            jaxsvm.fit_svc(kernel, X, y),
            jaxsvm.fit_multiclass(kernel, *classes(3, d=40)),
            jaxsvm.fit_linear(X, y),
        ],
        "iteration limit": [jaxsvm.fit_svr(kernel, X, y, max_iter=2)],
    }
    for status, own in models.items():
        for text in (repr(part) for model in own for part in (model, model.report)):
            assert len(text) < 160
            assert [name for name in models if name in text] == [status]
    model = models["solved"][0]
    assert f"{model.support.sum()} support vectors of 128 rows" in repr(model)


def test_a_batch_and_a_tree_of_other_leaves_print_too():
    model = jaxsvm.fit_svc(kernels.RBF(1.0), *signs())
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model)
    assert "a batch of shape (2,)" in repr(batch)
    assert "dual_coef=0" in repr(jax.tree.map(lambda _: 0, model))
    texts = []
    jax.eval_shape(lambda model: texts.append(repr(model)), model)
    assert "<traced>" in texts[0]
