"""The sentiment of sentences, from a bag of words.

Each sentence becomes a sparse row that counts its words. A linear SVM and a perceptron both find a
hyperplane, but only the SVM seeks a wide margin. Its weights show which words count most.
"""

from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Perceptron
from sklearn.model_selection import train_test_split

import jaxsvm
from experiments.course.lab import Lab, Split
from experiments.course.report import Report

SOURCE = (
    "Sentiment Labelled Sentences (Kotzias et al., 2015), at the UCI Machine Learning Repository"
)


def read_sentences(folder: Path) -> list[tuple[str, str]]:
    """Return the sentences and labels of a folder's text files, skipping a readme and headers."""
    rows = []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() not in (".txt", ".tsv") or path.stem.lower() == "readme":
            continue
        # `splitlines` would also cut a sentence at characters such as U+0085.
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
            sentence, tab, label = line.strip().lower().rpartition("\t")
            if label and not tab:
                raise ValueError(f"{path}, line {number}: expected a sentence, a tab and a label.")
            if tab and label.strip() not in ("label", "class", "sentiment", "score"):
                rows.append((sentence, label.strip()))
    if len(labels := {label for _, label in rows}) != 2:
        raise ValueError(
            f"{folder} must hold sentence<TAB>label files with two labels, not {len(labels)}."
        )
    return rows


def bag_of_words(folder: Path, seed: int) -> tuple[Split, np.ndarray]:
    """Return a split of the sentences as counts of words, and the word of each column."""
    sentences, labels = map(np.array, zip(*read_sentences(folder), strict=True))
    train, test, y, y_test = train_test_split(
        sentences, labels, test_size=0.2, stratify=labels, random_state=seed
    )
    counter = CountVectorizer()
    return Split(train, y, test, y_test).transformed(counter), counter.get_feature_names_out()


def run(lab: Lab, report: Report) -> None:
    if lab.sentences is None:
        report.say(f"Skipped: it needs `--sentences FOLDER`. The public data is {SOURCE}.")
        return
    data, words = bag_of_words(lab.sentences, lab.seed)
    report.answer(
        "How large is the problem?", train=len(data.y), test=len(data.y_test), words=len(words)
    )
    svm = jaxsvm.SVC(kernel="linear", C=0.3).fit(data.X, data.y)
    perceptron = Perceptron(random_state=lab.seed).fit(data.X, data.y)
    report.answer(
        "Which has the higher test accuracy?",
        svm=100 * svm.score(data.X_test, data.y_test),
        perceptron=100 * perceptron.score(data.X_test, data.y_test),
    )
    ranked = words[np.argsort(svm.coef_.toarray()[0])].tolist()
    rows = [
        {"label": label, "words": ", ".join(side[:8])}
        for label, side in zip(svm.classes_, (ranked, ranked[::-1]), strict=True)
    ]
    report.table("words", "Which words count most for each label?", rows)
