"""Free text in any script, and what a model keeps of it."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm.preprocessing.words import split_words
from tests.io.conftest import fitted

# The first two words decide the label. In the Indic scripts, only their vowel marks differ.
LANGUAGES = {
    "Hindi": ("दिन दान", "यह बहुत आज लोग घर पानी काम", " "),
    "Bengali": ("ভালো ভুলে", "আমি তুমি আজ বাড়ি খুব জল কাজ", " "),
    "Tamil": ("கடல் கூடல்", "நான் இன்று வீடு மிக நீர் வேலை", " "),
    "Chinese": ("好看 看好", "我们 昨天 那个 地方 东西 非常 已经", ""),
    "Chinese in short words": ("好 差", "我 他 天 山 水 人 大", ""),
    "Japanese": ("おいしい まずい", "この ラーメン は とても 今日 店 でした", ""),
    "Thai": ("อร่อย แย่", "อาหาร วันนี้ ร้าน มาก เรา กิน", ""),
    "Korean": ("좋 싫", "나는 오늘 영화가 정말 그 친구와", " "),
}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A café, TWO cafés", ["café", "two", "cafés"]),
        ("मीठा फल।", ["मीठा", "फल"]),
        ("क्\N{ZERO WIDTH JOINER}ष", ["क्ष"]),
        ("ｉＰｈｏｎｅ很好，好", ["iphone", "很", "好", "很好", "好"]),
        ("ｶﾞｽ", ["ガ", "ス", "ガス"]),
        ("ดีมา", ["ดี", "ม", "า", "ดีม", "มา"]),
    ],
)
def test_words(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize("language", LANGUAGES)
def test_one_word_of_a_file_decides_the_label(read, language):
    deciding, others, space = LANGUAGES[language]
    random, y = np.random.default_rng(0), np.arange(160) % 2
    words = ([*random.choice(others.split(), 4), deciding.split()[label]] for label in y)
    texts = [space.join(random.permutation(own)) for own in words]
    data = read(pd.DataFrame({"评论": texts, "y": y}).to_csv(index=False))
    model = make_pipeline(jaxsvm.TableEncoder(), RidgeClassifier(0.1))
    model = pickle.loads(pickle.dumps(model.fit(data.features[:120], y[:120])))
    assert not data.warnings
    assert model.score(data.features[120:], y[120:]) > 0.95


def test_short_names_without_spaces_are_categories():
    cities = pd.DataFrame({"city": ["北京", "上海市", "東京都"] * 20})
    assert "city=北京" in jaxsvm.TableEncoder().fit(cities).get_feature_names_out()


@pytest.mark.parametrize("n_rows", [8, 60, 300])
def test_nothing_of_one_row_is_kept(read, n_rows, tmp_path):
    rows = [f"secret{k}@x.org,Dr Ann Secret{k}x,{'uv'[k % 2]},{7001 + k}.0" for k in range(n_rows)]
    data = read("\n".join(["mail,name,ward,y", *rows]))
    with pytest.warns(UserWarning, match="row id") if n_rows > 8 else contextlib.nullcontext():
        encoder = jaxsvm.TableEncoder().fit(data.features)
    model = jaxsvm.io.FileModel(encoder, fitted(data))
    jaxsvm.save(model, tmp_path / "model")
    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert b"secret" not in content.lower()
        assert b"7002.0" not in content
    assert {"ward=u", "ward=v"} <= set(model.schema.feature_names)


def test_texts_that_share_no_word_are_left_out():
    names = [f"first{k} middle{k} last{k}" for k in range(30)]
    encoder = jaxsvm.TableEncoder().fit(pd.DataFrame({"name": names, "a": np.arange(30) % 7}))
    assert encoder.notes_[0] == "Left out 'name': no two training rows share a word."
    with pytest.raises(ValueError, match="no two training rows share a word"):
        jaxsvm.TableEncoder().fit(pd.DataFrame({"name": names}))
