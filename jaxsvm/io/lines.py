"""Decode a text file, and find where each of its lines starts."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxsvm.io.compression import is_compressed, read_bytes

# A block of this size fits the processor's cache, and avoids a mask as large as the file.
SCAN_BYTES = 2**18
# Lines without a value cost time and memory, and a small compressed file can hold billions.
MAX_EMPTY_LINES = 2_000_000


class Lines:
    """UTF-8 text as a sequence of lines, without their line ends.

    A line is decoded only when it is asked for, since making a million strings would cost more
    than parsing them does. `path` is a file that holds exactly these lines, if there is one.
    `skipped` has the numbers of the lines that were emptied for the user.
    """

    def __init__(
        self, content: bytes, path: Path | None = None, skipped: Sequence[int] = ()
    ) -> None:
        self.path, self.skipped = path, skipped
        self.content = content if content.endswith(b"\n") else content + b"\n"
        self.codes = np.frombuffer(self.content, np.uint8)
        self.starts = np.concatenate([[0], *_line_ends(self.content)])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return self.content[self.starts[index] : self.starts[index + 1]].decode().rstrip("\r\n")

    def __iter__(self) -> Iterator[str]:
        return (line.decode().rstrip("\r\n") for line in io.BytesIO(self.content))

    def count(self, character: str) -> np.ndarray:
        """Return the number of times that an ASCII character occurs in each line."""
        counts = []
        lines_per_block = max(SCAN_BYTES * len(self) // len(self.codes), 1)
        for first in range(0, len(self), lines_per_block):
            starts = self.starts[first : first + lines_per_block + 1]
            found = (self.codes[starts[0] : starts[-1]] == ord(character)).view(np.uint8)
            counts.append(np.add.reduceat(found, starts[:-1] - starts[0], dtype=np.int32))
        return np.concatenate(counts)

    def edited(self, replacements: dict[int, bytes], start: int = 0) -> bytes:
        """Return the content from line `start` on, with some lines and their ends replaced."""
        pieces: list[np.ndarray | bytes] = []
        for index in sorted(replacements):
            pieces += [self.codes[self.starts[start] : self.starts[index]], replacements[index]]
            start = index + 1
        return b"".join([*pieces, self.codes[self.starts[start] :]])


def _line_ends(content: bytes) -> Iterator[np.ndarray]:
    """Yield the offset past each line end, a block at a time, and refuse too many empty lines.

    If a block has more lines than characters of values, at least the surplus are empty.
    """
    n_empty = 0
    for start in range(0, len(content), SCAN_BYTES):
        block = content[start : start + SCAN_BYTES]
        ends = start + 1 + np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        if len(ends) > SCAN_BYTES / 64:  # Longer lines are too few to be worth the test.
            n_empty += max(len(ends) - len(block.translate(None, b' \t\r\n,;|#%"')), 0)
        if n_empty > MAX_EMPTY_LINES:
            raise ValueError(f"it has more empty lines than the limit of {MAX_EMPTY_LINES:,}")
        yield ends


def read_lines(path: Path, encoding: str, skip: Sequence[int]) -> Lines:
    """Return the lines of a text file, which may be compressed. See `to_lines` for `skip`."""
    can_reread = not is_compressed(path) and path.resolve().is_file()
    return to_lines(read_bytes(path), encoding, skip, path.resolve() if can_reread else None)


def to_lines(raw: bytes, encoding: str, skip: Sequence[int], path: Path | None = None) -> Lines:
    """Decode the bytes of a text file, which came from `path` if that can be read again.

    The lines whose numbers are in `skip` are emptied, so that the others keep their numbers.
    """
    content = _to_utf8(raw, encoding).removeprefix(codecs.BOM_UTF8)
    if b"\r" in content and re.search(rb"\r(?!\n)", content):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(b"\0")) + 1
        raise ValueError(
            f"line {line} has a NUL character, so the file is binary or needs --encoding, "
            "such as utf-16-le"
        )
    if not content or content.isspace():
        raise ValueError("the file is empty")
    lines = Lines(content, path if raw == content else None)
    for number in skip:
        if not 1 <= number <= len(lines):
            raise ValueError(f"--skip-lines {number} is not a line of the file")
    emptied = {number - 1: b"\n" for number in skip}
    return Lines(lines.edited(emptied), skipped=skip) if skip else lines


def _to_utf8(content: bytes, encoding: str) -> bytes:
    """Return text in UTF-8, or raise a ValueError that names the first line that is not text."""
    if encoding == "utf-8" and content.isascii():  # Two copies would add a tenth to a read.
        return content
    try:
        return content.decode(encoding).encode()
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding} text; unless the file is binary, "
            "give its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
