"""The lines of a text file."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

# Scanning in blocks that fit the cache avoids a mask as large as the file.
SCAN_BYTES = 2**18

# Lines without a value cost time and memory, and a small compressed file can hold billions.
MAX_EMPTY_LINES = 2_000_000


class Lines:
    """UTF-8 text, decoded a line at a time: a million strings cost more than parsing them."""

    def __init__(self, content: bytes, path: Path | None = None) -> None:
        self.path = path  # a file that holds exactly these lines
        self.content = content if content.endswith(b"\n") else content + b"\n"
        codes = np.frombuffer(self.content, np.uint8)
        starts = [
            np.flatnonzero(codes[at : at + SCAN_BYTES] == ord("\n")) + at + 1
            for at in range(0, len(codes), SCAN_BYTES)
        ]
        self.starts = np.concatenate([[0], *starts])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return self.content[self.starts[index] : self.starts[index + 1]].decode().rstrip("\r\n")

    def __iter__(self) -> Iterator[str]:
        return (line.decode().rstrip("\r\n") for line in io.BytesIO(self.content))

    def count(self, character: str) -> np.ndarray:
        """In each line."""
        codes, counts = np.frombuffer(self.content, np.uint8), []
        step = max(SCAN_BYTES * len(self) // len(codes), 1)
        for first in range(0, len(self), step):
            starts = self.starts[first : first + step + 1]
            found = (codes[starts[0] : starts[-1]] == ord(character)).view(np.uint8)
            counts.append(np.add.reduceat(found, starts[:-1] - starts[0], dtype=np.int32))
        return np.concatenate(counts)

    def is_blank(self) -> np.ndarray:
        """Whether each line is only its line end."""
        return np.isin(np.frombuffer(self.content, np.uint8)[self.starts[:-1]], list(b"\r\n"))

    def edited(self, replacements: dict[int, bytes], start: int = 0) -> bytes:
        """The content from line `start` on, with some lines and their line ends replaced."""
        view = memoryview(self.content)
        pieces: list[bytes | memoryview] = []
        for index in sorted(replacements):
            pieces += [view[self.starts[start] : self.starts[index]], replacements[index]]
            start = index + 1
        return b"".join([*pieces, view[self.starts[start] :]])


def to_lines(raw: bytes, encoding: str, skip: Sequence[int], path: Path | None) -> Lines:
    """Decode a file. Skipped lines are emptied, so that the others keep their numbers."""
    content = _to_utf8(raw, encoding).removeprefix(codecs.BOM_UTF8)
    if b"\r" in content and re.search(rb"\r(?!\n)", content):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, at) + 1
        raise ValueError(
            f"line {line} has a NUL character, so the file is binary or needs --encoding, "
            "such as utf-16-le"
        )
    if not content or content.isspace():
        raise ValueError("the file is empty")
    _refuse_emptiness(content)
    lines = Lines(content, path if raw == content else None)
    for number in skip:
        if not 1 <= number <= len(lines):
            raise ValueError(f"--skip-lines {number} is not a line of the file")
    return Lines(lines.edited({number - 1: b"\n" for number in skip})) if skip else lines


def _refuse_emptiness(content: bytes) -> None:
    """A block with fewer characters of values than lines has at least that many empty ones."""
    empty = 0
    for at in range(0, len(content), SCAN_BYTES):
        block = content[at : at + SCAN_BYTES]
        if (n_lines := block.count(b"\n")) > SCAN_BYTES / 64:  # else they are too long to matter
            empty += max(n_lines - len(block.translate(None, b' \t\r\n,;|#%"')), 0)
        if empty > MAX_EMPTY_LINES:
            raise ValueError(f"it has more empty lines than the limit of {MAX_EMPTY_LINES:,}")


def _to_utf8(content: bytes, encoding: str) -> bytes:
    if encoding == "utf-8" and content.isascii():  # saves two copies of a large file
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
