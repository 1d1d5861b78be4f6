"""The figures of docs/answers.md: python -m experiments.benchmarks.answers NAME [--tables FOLDER]

The peers need `pip install mapie shap rdkit`.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import svm as reference
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

import jaxsvm
from experiments.benchmarks.measure import print_table
from jaxsvm import evaluation

REGRESSIONS = "airfoil colleges computers diamonds fish_toxicity house_8l wage wine_white"
MOST_ROWS, LEVEL, EXPLAINED_ROWS, BACKGROUND_ROWS = 1500, 0.9, 100, 16
BOOSTERS = (GradientBoostingRegressor, HistGradientBoostingRegressor)


class TableSplit(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    new: pd.DataFrame
    truth: np.ndarray


def split_of(folder: Path, name: str, seed: int) -> TableSplit:
    """Split a table into two thirds, or at most `MOST_ROWS`, and the rest. Its label is last."""
    table = pd.read_csv(folder / f"{name}.csv.gz").sample(frac=1, random_state=seed)
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)
    count = min(MOST_ROWS, 2 * len(table) // 3)
    return TableSplit(X[:count], y[:count], X[count:], y[count:])


def tuned_on(split: TableSplit, seed: int) -> Any:
    tuner = jaxsvm.TunedSVR("auto", random_state=seed)
    return make_pipeline(jaxsvm.TableEncoder(), tuner).fit(split.X, split.y)


def cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> tuple[Any, float]:
    """Return the result, and the least CPU time, which other programs hardly change."""
    times = []
    for _ in range(repeats):
        start, result = time.process_time(), work()
        times.append(time.process_time() - start)
    return result, min(times)


def quality(ends: np.ndarray, predictions: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return the coverage in per cent, overall and by quarter of the predictions, and the width."""
    is_covered = 100.0 * ((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
    quarters = np.array_split(is_covered[np.argsort(predictions)], 4)
    return [is_covered.mean(), *map(np.mean, quarters), np.diff(ends).mean()]


def mapie_quality(booster: type, encoder: Any, split: TableSplit, seed: int) -> list[float]:
    """Return the `quality` of conformal quantile regression, with a quarter held out."""
    X, new = (sparse.csr_array(encoder.transform(rows)).toarray() for rows in (split.X, split.new))
    peer = import_module("mapie.regression").ConformalizedQuantileRegressor(
        booster(loss="quantile", random_state=seed), LEVEL
    )
    cut = 3 * len(X) // 4
    peer.fit(X[:cut], split.y[:cut]).conformalize(X[cut:], split.y[cut:])
    predictions, ends = peer.predict_interval(new)
    return quality(ends[..., 0], predictions, split.truth)


def intervals(options: argparse.Namespace) -> None:
    """Compare the coverage and the width of prediction intervals with MAPIE's."""

    def of_split(name: str, seed: int) -> list[list[float]]:
        model = tuned_on(split := split_of(options.tables, name, seed), seed)
        ends = evaluation.predict_interval(model, split.new, LEVEL)
        peers = [mapie_quality(booster, model[0], split, seed) for booster in BOOSTERS]
        return [quality(ends, model.predict(split.new), split.truth), *peers]

    def rows() -> Iterator[list[Any]]:
        seen = []
        for name in REGRESSIONS.split():
            ours, *peers = np.mean([of_split(name, seed) for seed in range(options.seeds)], axis=0)
            peer = min(peers, key=lambda found: found[-1])
            seen.append([ours[0], min(ours[1:5]), peer[0], min(peer[1:5]), ours[-1] / peer[-1]])
            yield [name, *seen[-1]]
        yield ["mean", *np.mean(seen, axis=0)[:4], geometric_mean(row[-1] for row in seen)]

    header = ["Table", "Covered", "Worst quarter", "MAPIE", "Its worst quarter", "Width ratio"]
    print_table("Intervals of 90%", header, rows())


def explanations(options: argparse.Namespace) -> None:
    """Time the explanations of rows beside shap's."""

    def of_table(name: str) -> list[Any]:
        model = tuned_on(split := split_of(options.tables, name, 0), 0)
        explain = partial(evaluation.explain, model, new := split.new[:EXPLAINED_ROWS])
        explain()
        found, seconds = cpu_seconds(explain)
        scores = model.predict(new)
        missed = np.abs(found.contributions.sum(axis=1) + found.baseline - scores).max()

        # The peer is spared the encoding, and gets the same fast model.
        encoder, shap = model[0], import_module("shap")
        background = split.X[:BACKGROUND_ROWS]
        peer = shap.KernelExplainer(model[-1].predict, encoder.transform(background))
        values, peer_seconds = cpu_seconds(
            partial(peer.shap_values, encoder.transform(new), l1_reg=False, silent=True), repeats=1
        )
        by_column = pd.DataFrame(values.T).groupby(encoder.sources_).sum().T
        ours = explain(background).contributions[by_column.columns]
        likeness = np.corrcoef(ours.to_numpy().ravel(), by_column.to_numpy().ravel())[0, 1]
        return [name, new.shape[1], seconds, f"{missed / scores.std():.0e}", peer_seconds, likeness]

    header = ["Table", "Columns", "Seconds", "Error of the sum", "shap", "Correlation"]
    print_table(
        "Explaining 100 rows", header, map(of_table, ("wine_white", "computers", "diamonds"))
    )


def molecules() -> tuple[sparse.csr_array, np.ndarray]:
    """Return Morgan fingerprints of RDKit's molecules, and whether each is in the oilier half."""
    Chem, folder = import_module("rdkit.Chem"), import_module("rdkit.RDConfig").RDDataDir
    import_module("rdkit.RDLogger").DisableLog("rdApp.*")
    lines = Path(folder, "NCI", "first_5K.smi").read_text().splitlines()
    found = list(filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines)))
    morgan = import_module("rdkit.Chem.rdFingerprintGenerator").GetMorganGenerator(2, fpSize=2048)
    oiliness = np.array(list(map(import_module("rdkit.Chem.Crippen").MolLogP, found)))
    bits = np.array(list(map(morgan.GetFingerprintAsNumPy, found)), float)
    return sparse.csr_array(bits), oiliness > np.median(oiliness)


def tanimoto_matrix(X: Any, is_dense: bool) -> np.ndarray:
    rows = X.toarray().astype(np.float32) if is_dense else X  # float32 counts bits exactly
    inner = (rows @ rows.T).astype(float) if is_dense else (rows @ rows.T).toarray()
    union = np.add.outer(inner.diagonal(), inner.diagonal())
    union -= inner
    return np.divide(inner, union, out=union)


def fingerprints(_: argparse.Namespace) -> None:
    """Time the Tanimoto kernel beside scikit-learn with a precomputed matrix."""
    X, y = molecules()

    def precomputed(is_dense: bool, tol: float = 1e-3) -> Any:
        return reference.SVC(kernel="precomputed", tol=tol).fit(tanimoto_matrix(X, is_dense), y)

    _, seconds = cpu_seconds(lambda: jaxsvm.SVC(kernel="tanimoto").fit(X, y), 5)
    peers = [cpu_seconds(partial(precomputed, is_dense), 5)[1] for is_dense in (False, True)]
    ours = jaxsvm.SVC(kernel="tanimoto", tol=1e-8).fit(X, y).decision_function(X)
    gap = np.abs(ours - precomputed(True, 1e-8).decision_function(tanimoto_matrix(X, True))).max()
    header = [
        "Rows",
        "Seconds",
        "By a sparse product",
        "By a dense one",
        "Ratio",
        "Scores differ by",
    ]
    print_table("Tanimoto", header, [[len(y), seconds, *peers, min(peers) / seconds, f"{gap:.0e}"]])


BENCHMARKS = {run.__name__: run for run in (intervals, explanations, fingerprints)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks.answers")
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--tables", type=Path, help="a folder of the tables, as NAME.csv.gz")
    parser.add_argument("--seeds", type=int, default=3, help="splits of each table")
    options = parser.parse_args()
    if options.tables is None and options.name != "fingerprints":
        parser.error(f"{options.name} needs --tables")
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # MAPIE logs each crossing of its quantiles
    BENCHMARKS[options.name](options)


if __name__ == "__main__":
    main()
