"""Read a file's bytes, and unpack them within a limit if its name says that it is compressed."""

import contextlib
import importlib
import io
import math
from collections.abc import Iterator
from pathlib import Path

from jaxsvm.preprocessing.remarks import quote

# These modules are imported only when needed, since a Python may be built without some of them.
MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
# A few kilobytes can unpack to terabytes. Parsing this much takes tens of gigabytes already.
MAX_UNPACKED_BYTES = 4 * 2**30
# Only padding packs this tightly. Waiting for 4 GiB of it would take a quarter of a minute.
MAX_RATIO, RATIO_FREE_BYTES = 500, 2**30
# A larger file is measured before it is held, which takes a second pass.
MAX_UNMEASURED_BYTES = 2**28


class TooLargeError(ValueError):
    """A file is over a limit on size. It is not damaged, so it gets its own message."""


def is_compressed(path: Path) -> bool:
    """Return whether the file's name ends in .gz, .bz2 or .xz."""
    return path.suffix.lower() in MODULES


def inner_suffix(path: Path) -> str:
    """Return the suffix that tells the format: .csv for both a.csv and a.CSV.gz."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def check_unpacked_size(size: int, packed_size: float = math.inf) -> None:
    """Raise `TooLargeError` if `size` bytes are too many, or too many for `packed_size` bytes."""
    if size > MAX_UNPACKED_BYTES:
        raise TooLargeError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB"
        )
    if size > max(RATIO_FREE_BYTES, MAX_RATIO * packed_size):
        raise TooLargeError(f"it unpacks to more than the limit of {MAX_RATIO} times its size")


@contextlib.contextmanager
def reading(kind: str) -> Iterator[None]:
    """Report a library's error, which may be of almost any type, as damage to a `kind` file."""
    try:
        yield
    except (TooLargeError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"this is not a readable {kind} file ({quote(error)})") from error


def read_bytes(path: Path) -> bytes:
    """Return the file's content, unpacked if it is compressed."""
    content = path.read_bytes()
    if not is_compressed(path):
        return content
    name, packed = MODULES[path.suffix.lower()], io.BytesIO(content)
    with reading(name), importlib.import_module(name).open(packed) as file:
        if len(start := file.read(MAX_UNMEASURED_BYTES)) < MAX_UNMEASURED_BYTES:
            check_unpacked_size(len(start))
            return start
        del start
        while file.read(2**20):
            check_unpacked_size(file.tell(), packed.tell())
        size = file.tell()
        file.seek(0)
        return file.read(size)
