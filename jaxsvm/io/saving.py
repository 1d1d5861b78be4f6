"""Model files: a ZIP archive of NumPy arrays and one JSON description, with no pickle."""

import json
import os
import tokenize
import zipfile
import zlib
from typing import Any, BinaryIO

import equinox as eqx
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxsvm import __version__
from jaxsvm.io.archives import verify_archive
from jaxsvm.io.atomic import replacing
from jaxsvm.io.compression import TooLargeError
from jaxsvm.io.file_model import FileModel
from jaxsvm.runtime.arrays import in_jax
from jaxsvm.storage.classes import ESTIMATORS, MODELS, is_among
from jaxsvm.storage.serialiser import VERSION, decode, encode

FORMAT, DESCRIPTION = "jaxsvm model", "model.json"
# As Python's objects, JSON takes up to 30 times its size. Fifty thousand words take 2 MiB of it.
MAX_PACKED_DESCRIPTION = 2**26
# What a damaged archive or description can raise on the way to being an estimator.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    *(SyntaxError, tokenize.TokenError),  # from an array's header
)


def save(estimator: BaseEstimator | FileModel | eqx.Module, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or model. An existing file is replaced only by a complete one."""
    _check_whole(estimator)
    with replacing(path) as file:
        write_model(estimator, file)


def _check_whole(estimator: BaseEstimator | FileModel) -> None:
    if is_among(MODELS, estimator):
        return
    if type(estimator) is not FileModel and not is_among(ESTIMATORS, estimator):
        raise TypeError(
            f"save takes a jaxsvm estimator or model, got {type(estimator).__name__}. "
            "Keep that with pickle, or with cloudpickle if it holds a lambda or a local function."
        )
    check_is_fitted(estimator.estimator if isinstance(estimator, FileModel) else estimator)


def write_model(estimator: BaseEstimator | FileModel, file: BinaryIO) -> None:
    arrays: dict[str, np.ndarray] = {}
    model = encode(estimator, arrays)
    description = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": model}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), json.dumps(description, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the command line's `--out` wrote. No code in the file is run."""
    with open(path, "rb") as file:
        # Either end of a damaged archive may be all that shows it to be one.
        if file.read(2) != b"PK" and not zipfile.is_zipfile(file):
            raise ValueError(f"{os.fspath(path)} is not a jaxsvm model file.")
        try:
            verify_archive(file)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                assert archive.zip is not None
                _check_size(archive.zip)
                text = archive.zip.read(DESCRIPTION) if DESCRIPTION in archive else "{}"
                description = json.loads(text)
                if description.get("format") != FORMAT:
                    problem = "is not a jaxsvm model file"
                elif description["version"] > VERSION:
                    problem = f"has the newer format {description['version']}; upgrade jaxsvm"
                else:
                    # Each is read once, however often the description names it.
                    arrays = {name: archive[name] for name in archive if name != DESCRIPTION}
                    _check_whole(
                        model := decode(description["model"], arrays, description["version"])
                    )
                    return in_jax(model) if is_among(MODELS, model) else model
        except TooLargeError as error:
            raise ValueError(f"{os.fspath(path)}: {error}.") from error
        except KeyError as error:
            raise ValueError(f"{os.fspath(path)} is damaged: it lacks {error}.") from error
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{os.fspath(path)} is truncated or damaged ({error}).") from error
    raise ValueError(f"{os.fspath(path)} {problem}.")


def _check_size(archive: zipfile.ZipFile) -> None:
    """`save` compresses nothing, but a file may have been packed again."""
    for member in archive.infolist():
        is_array = member.filename.startswith("array")
        if member.compress_type and not is_array and member.file_size > MAX_PACKED_DESCRIPTION:
            limit = f"{MAX_PACKED_DESCRIPTION // 2**20} MiB"
            raise TooLargeError(f"its description unpacks to more than the limit of {limit}")
