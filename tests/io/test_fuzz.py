import random

import numpy as np
import pytest

from tests.io.conftest import encoded, fitted

SAMPLES = [
    'a,b,c,y\n1.5,2,"red, dark",p\n3,?,blue,q\n5,6,blue,p\n',
    "Title\n1,5;2;1\n3,25;4;0\n5;6;1\n",
    '1 2.5 "p q"\n3 4 r\n5 6 r\n',
    "+1 qid:1 1:0.5 3:2 # note\n-1 2:1e3\n1 1:1 2:2\n",
]
PIECES = [*',;\t |"\n\r#:.-+e019?é\xa0\x0c', "", "inf", "nan", "9" * 30, "9" * 400, "True", '""']


def damage(text, rng):
    for _ in range(rng.randint(1, 5)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 3, 20]) :]
    return text


@pytest.mark.parametrize("sample", SAMPLES, ids=["csv", "semicolons", "spaces", "libsvm"])
def test_a_damaged_file_is_read_or_clearly_refused(read, sample):
    rng = random.Random(0)
    schema = fitted(read(sample))
    refusals = []
    for _ in range(100):
        text = damage(sample, rng)
        like = rng.choice([None, schema])
        try:
            data = read(text, like=like)
        except ValueError as error:
            refusals.append((text, error))
            continue
        assert data.labels is None or len(data.labels) == data.features.shape[0] > 0
        try:
            matrix = encoded(data, like)
        except ValueError as error:
            assert "no feature has a value" in str(error)  # noqa: PT017
        else:
            assert np.isfinite(matrix.sum())
    for text, error in refusals:
        # The message must be the reader's own, not one that escaped from a library.
        origin = error.__cause__.__traceback__
        while origin.tb_next:
            origin = origin.tb_next
        assert origin.tb_frame.f_globals["__name__"].startswith("jaxsvm."), (text, error)
        assert len(str(error).splitlines()) == 1
