"""Files with random damage are read rightly or refused clearly, and enough of them are read."""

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
    assert 10 <= len(refusals) <= 90
    for text, error in refusals:
        # The message must be the reader's own, not one that escaped from a library.
        origin = error.__cause__.__traceback__
        while origin.tb_next:
            origin = origin.tb_next
        assert origin.tb_frame.f_globals["__name__"].startswith("jaxsvm."), (text, error)
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("separator", ",;\t ")
def test_damage_to_one_row_changes_no_other(read, separator):
    """The damage is to the third of six rows, so the two above and the three below must stay."""
    rng, n_read = random.Random(0), 0
    rows = [[k + 0.5, k * k, "pq"[k % 2]] for k in range(6)]
    header, *lines = (separator.join(map(str, row)) for row in [["a", "b", "y"], *rows])
    for _ in range(60):
        at = rng.randrange(len(lines[2]) + 1)
        damaged = lines[2][:at] + rng.choice(PIECES) + lines[2][at:]
        text = "\n".join([header, *lines[:2], damaged, *lines[3:]])
        try:
            data = read(text)
        except ValueError:
            continue
        found = data.features.assign(y=data.labels).to_numpy().tolist()
        assert found[:2] + found[-3:] == rows[:2] + rows[3:], text
        assert len(found) == 6 or (len(found) == 5 and damaged.startswith("#")), text
        n_read += 1
    assert n_read >= 15
