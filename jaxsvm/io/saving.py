"""Model files: a ZIP archive of NumPy arrays and one JSON description, with no pickle."""

import json
import os
import zipfile
from typing import Any, BinaryIO

import equinox as eqx
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxsvm import __version__
from jaxsvm.io.archives import open_arrays
from jaxsvm.io.atomic import replacing
from jaxsvm.io.compression import TooLargeError
from jaxsvm.io.file_model import FileModel
from jaxsvm.runtime.arrays import in_jax
from jaxsvm.storage.classes import ESTIMATORS, MODELS, is_among
from jaxsvm.storage.serialiser import VERSION, decode, encode

FORMAT, DESCRIPTION = "jaxsvm model", "model.json"
# As Python's objects, JSON takes up to 30 times its size. Fifty thousand words take 2 MiB of it.
MAX_PACKED_DESCRIPTION = 2**26


class _ForeignFileError(ValueError):
    """A file is not damaged, but is no model that this release can read."""


def save(estimator: BaseEstimator | FileModel | eqx.Module, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or model to a file that holds no code.

    Parameters
    ----------
    estimator : estimator, FileModel or model
        A fitted estimator of this library, alone or at the end of a pipeline of `TableEncoder` and
        scikit-learn's scalers, or the model that a fitting function returned.
    path : str or path-like
        The file to write. It is replaced only once the new one is complete.

    Raises
    ------
    TypeError
        If the object is of another kind.
    ValueError
        If it holds code, such as a kernel function or another step of a pipeline.
    """
    _check_savable(estimator)
    with replacing(path) as file:
        write_model(estimator, file)


def _check_savable(estimator: BaseEstimator | FileModel) -> None:
    """Raise an error unless this is a fitted estimator or a model that a file can hold."""
    if type(estimator) is FileModel:
        check_is_fitted(estimator.estimator)
    elif is_among(ESTIMATORS, estimator):
        check_is_fitted(estimator)
    elif not is_among(MODELS, estimator):
        raise TypeError(
            f"save takes a jaxsvm estimator or model, got {type(estimator).__name__}. "
            "Keep that with pickle, or with cloudpickle if it holds a lambda or a local function."
        )


def write_model(estimator: BaseEstimator | FileModel, file: BinaryIO) -> None:
    """Write the archive of a fitted estimator to an open file."""
    arrays: dict[str, np.ndarray] = {}
    model = encode(estimator, arrays)
    description = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": model}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), json.dumps(description, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the command line's `--out` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file, which this release or any earlier one may have written.

    Returns
    -------
    estimator, FileModel or model
        What was saved. The command line's model is a `jaxsvm.io.FileModel`, and a fitting
        function's model comes back in JAX's current precision.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, too large, of another kind or of a newer format.
    """
    with open(path, "rb") as file:
        try:
            return _read_model(file)
        except _ForeignFileError as error:
            raise ValueError(f"{os.fspath(path)} {error}.") from None
        except TooLargeError as error:
            raise ValueError(f"{os.fspath(path)}: {error}.") from error
        except KeyError as error:
            raise ValueError(f"{os.fspath(path)} is damaged: it lacks {error}.") from error
        except Exception as error:  # Damage can raise almost anything on the way to an estimator.
            raise ValueError(f"{os.fspath(path)} is truncated or damaged ({error}).") from error


def _read_model(file: BinaryIO) -> Any:
    """Return the estimator or model in an open file."""
    # Either end of a damaged archive may be all that shows it to be one.
    if file.read(2) != b"PK" and not zipfile.is_zipfile(file):
        raise _ForeignFileError("is not a jaxsvm model file")
    with open_arrays(file) as archive:
        assert archive.zip is not None
        # `save` compresses nothing, but a file may have been packed again.
        packed = (own for own in archive.zip.infolist() if own.compress_type)
        sizes = (own.file_size for own in packed if not own.filename.startswith("array"))
        if max(sizes, default=0) > MAX_PACKED_DESCRIPTION:
            limit = f"{MAX_PACKED_DESCRIPTION // 2**20} MiB"
            raise TooLargeError(f"its description unpacks to more than the limit of {limit}")
        description = json.loads(archive.zip.read(DESCRIPTION)) if DESCRIPTION in archive else {}
        if description.get("format") != FORMAT:
            raise _ForeignFileError("is not a jaxsvm model file")
        if (version := description["version"]) > VERSION:
            raise _ForeignFileError(f"has the newer format {version}; upgrade jaxsvm")
        # Each array is read once, however often the description names it.
        arrays = {name: archive[name] for name in archive if name != DESCRIPTION}
    model = decode(description["model"], arrays, version)
    _check_savable(model)
    return in_jax(model) if is_among(MODELS, model) else model
