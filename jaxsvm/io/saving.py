"""Model files: a ZIP archive of NumPy arrays and one JSON description, with no pickle."""

import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxsvm import __version__
from jaxsvm.io.atomic import replacing
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.serialiser import ESTIMATORS, decode, encode

FORMAT, VERSION, DESCRIPTION = "jaxsvm model", 1, "model.json"
# What a damaged archive or description can raise on the way to being an estimator.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator. An existing file is replaced only once the new one is complete."""
    if type(estimator) not in (FileModel, *ESTIMATORS.values()):
        raise TypeError(f"save takes a jaxsvm estimator, got {type(estimator).__name__}.")
    check_is_fitted(estimator.estimator if isinstance(estimator, FileModel) else estimator)
    arrays: dict[str, np.ndarray] = {}
    model = encode(estimator, arrays)
    description = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": model}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), json.dumps(description, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the command line's `--out` wrote. No code in the file is run."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{os.fspath(path)} is not a jaxsvm model file.")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as arrays:
                description = json.loads(arrays[DESCRIPTION]) if DESCRIPTION in arrays else {}
                if description.get("format") != FORMAT:
                    problem = "is not a jaxsvm model file"
                elif description["version"] > VERSION:
                    problem = f"has the newer format {description['version']}; upgrade jaxsvm"
                else:
                    return decode(description["model"], arrays)
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{os.fspath(path)} is truncated or damaged ({error}).") from error
    raise ValueError(f"{os.fspath(path)} {problem}.")
