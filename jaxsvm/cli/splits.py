"""Which rows a command tests on, and whether they are as new as its report would say."""

import contextlib
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm import evaluation
from jaxsvm.cli.flags import CLASSIFIERS
from jaxsvm.cli.output import tell
from jaxsvm.cli.rows import rows_of, time_column
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.file_model import FileModel
from jaxsvm.preprocessing.remarks import listing, quote


def keys_of(options: Namespace, data: Dataset) -> np.ndarray:
    """Return each row's time, group or query. Without those, a group is a record's copies."""
    if name := time_column(options, data):
        times = data.features.get(name)
        if times is None or times.dtype.kind not in "iufmM":
            raise ValueError(f"--time {quote(name)} must hold dates or numbers, and not be dropped")
        if n_missing := times.isna().sum():
            raise ValueError(f"--time {quote(name)} is missing in {n_missing} rows; fill it in")
        return times.to_numpy()
    if (options.group or options.type == "rank") and data.queries is not None:
        return data.queries
    return evaluation.copies(data.features, data.labels)


def held_out(options: Namespace, data: Dataset) -> np.ndarray:
    """Return the mask of the rows of DATA that are held out to test on."""
    default = 0 if options.test else 0.25
    fraction = default if options.test_fraction is None else options.test_fraction
    is_test = evaluation.hold_out(
        data.features.shape[0],
        fraction,
        classes=data.labels if options.type in CLASSIFIERS else None,
        seed=options.seed,
        **{"times" if options.time else "groups": keys_of(options, data)},
    )
    if fraction and not is_test.any() and (options.group or options.time):
        raise ValueError("there are too few groups or times to hold any out; raise --test-fraction")
    return is_test


def count_overlap(options: Namespace, training: Dataset, test: Dataset) -> int:
    """Count the test rows that are not shown to be later, or of new groups, and warn of any."""
    keys, known = keys_of(options, test), keys_of(options, training)
    if options.time:
        count, fault = np.sum(keys <= known.max()), f"are no later in {quote(options.time)} than"
    elif test.queries is None:
        count, fault = len(keys), f"have no {quote(options.group)} to tell them from"
    else:
        count = np.isin(keys.astype(str), [*known.astype(str), ""]).sum()
        fault = f"may share their {quote(options.group)} with"
    if count:
        warnings.warn(
            f"{count} of the {len(keys)} test rows {fault} some training rows, so the test error "
            f"is not that of {'later rows' if options.time else 'new groups'}.",
            stacklevel=1,
        )
    return int(count)


def leak_entries(options: Namespace, tested: FileModel, data: Dataset) -> dict[str, Any]:
    """Run the leak check, and return its entries for the report. Notes say what it skipped."""
    if options.type == "one-class" or not isinstance(data.features, pd.DataFrame):
        tell("The leak check skipped every column: it needs a table, and labels to predict.")
        return {}
    X, y = rows_of(options, tested.schema, data)
    # A column that is left out of the features still ties its rows together.
    dropped = None if data.kept is None else data.kept.apply(_as_numbers_if_possible)
    columns = pd.concat([data.features, dropped], axis=1)
    check = evaluation.check_leaks(tested.estimator, X, y, columns, options.seed)
    for reason in dict.fromkeys(check.skipped.values()):
        splits = [split for split in check.skipped if check.skipped[split] == reason]
        tell(f"The leak check skipped {listing(splits)}: {reason.removesuffix('.')}.")
    leak = check.leak and check.leak._asdict()
    return {"error_by_split": check.error_by_split, "leak": leak, "splits_skipped": check.skipped}


def _as_numbers_if_possible(texts: pd.Series) -> pd.Series:
    with contextlib.suppress(ValueError):
        return pd.to_numeric(texts)
    return texts
