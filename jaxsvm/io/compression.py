"""The bytes of a file, unpacked if its name says that it is compressed."""

import importlib
import io
from pathlib import Path

# The standard library's module for each suffix. A Python may be built without some of them.
MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
# A few kilobytes can unpack to terabytes. Parsing this much takes tens of gigabytes already.
MAX_UNPACKED_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20


class TooLargeError(ValueError):
    """Not damage, so it is told apart from what a reader raises."""


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in MODULES


def inner_suffix(path: Path) -> str:
    """The suffix that tells the format: .csv for both a.csv and a.CSV.gz."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise TooLargeError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB; "
            "a file that is not compressed has no limit"
        )


def read_bytes(path: Path) -> bytes:
    if not is_compressed(path):
        return path.read_bytes()
    name, content = MODULES[path.suffix.lower()], io.BytesIO()
    with path.open("rb") as packed, importlib.import_module(name).open(packed) as file:
        try:
            while content.tell() <= MAX_UNPACKED_BYTES and (chunk := file.read(CHUNK_BYTES)):
                content.write(chunk)
        except MemoryError:
            raise
        except Exception as error:  # each module has its own types for damage
            raise ValueError(f"this is not a readable {name} file ({error})") from error
    check_unpacked_size(content.tell())
    return content.getvalue()
