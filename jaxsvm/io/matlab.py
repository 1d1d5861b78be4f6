"""Check that a MATLAB .mat file is safe for SciPy to read.

After its header, a file is a series of elements, each with a tag that gives its type and size. A
matrix is an element whose parts are elements too: its flags, shape and name, and then its contents.
"""

import math
import struct
import zlib
from collections.abc import Iterator

from jaxsvm.io.compression import check_unpacked_size

HEADER_BYTES, TAG_BYTES = 128, 8
# These are types of element.
MATRIX, COMPRESSED = 14, 15
NUMBERS_OR_TEXT = {*range(1, 8), 9, 12, 13, 16, 17, 18}
# These are classes of matrix. Cells, structures and objects hold other matrices. From functions on,
# the layouts are not documented.
NESTING_CLASSES, SPARSE_CLASS, FUNCTION_CLASS = (1, 2, 3), 5, 16
COMPLEX_BIT = 11
# Deflate packs at most 1,032 bytes into one, so this much unpacks to some megabytes.
PACKED_CHUNK_BYTES = 2**13


def verify_mat(content: memoryview) -> None:
    """Raise an error if the file is damaged or unpacks to too much.

    Only compressed matrices have a checksum. In the others a changed value cannot be noticed.
    """
    order = {b"IM": "<", b"MI": ">"}.get(bytes(content[HEADER_BYTES - 2 : HEADER_BYTES]))
    if order is None:  # The format of MATLAB 4 has no tags.
        return
    elements = list(_elements(content[HEADER_BYTES:], order, alignment=1))
    _check_matrices(elements, order)
    _measure([data for kind, data in elements if kind == COMPRESSED], order)


def _elements(content: memoryview, order: str, alignment: int) -> Iterator[tuple[int, memoryview]]:
    """Yield each element's type and data."""
    start = 0
    while start + TAG_BYTES <= len(content):
        kind, size = struct.unpack_from(f"{order}2I", content, start)
        start += TAG_BYTES
        if kind >> 16:  # The data takes at most four bytes, and lies in the tag.
            yield kind & 0xFFFF, content[start - 4 : start]
        else:
            yield kind, content[start : start + size]
            start += size + -size % alignment


def _check_matrices(elements: list[tuple[int, memoryview]], order: str) -> None:
    """Refuse a matrix with a missing or mistyped part, on which SciPy would crash the process."""
    for matrix in (data for kind, data in elements if kind == MATRIX and data):
        parts = list(_elements(matrix, order, alignment=TAG_BYTES))
        (flags,) = struct.unpack_from(f"{order}I", matrix, TAG_BYTES)
        matlab_class, is_complex = flags & 0xFF, flags >> COMPLEX_BIT & 1
        if matlab_class >= FUNCTION_CLASS:
            continue
        shape = [length for (length,) in struct.iter_unpack(f"{order}I", parts[1][1])]
        if matlab_class in NESTING_CLASSES:
            _check_matrices(parts, order)
            is_whole = math.prod(shape) <= len(matrix)
        else:
            n_parts = (6 if matlab_class == SPARSE_CLASS else 4) + is_complex
            is_whole = len(parts) >= n_parts and all(kind in NUMBERS_OR_TEXT for kind, _ in parts)
        if len(shape) < 2 or not is_whole:
            raise ValueError("a matrix is truncated or damaged")


def _measure(elements: list[memoryview], order: str) -> None:
    """Refuse compressed elements that are damaged or too large, since SciPy has no limit.

    The sizes that they state may be false, so they are unpacked a chunk at a time.
    """
    packed = unpacked = 0
    for element in elements:
        stream = zlib.decompressobj()
        for at in range(0, len(element), PACKED_CHUNK_BYTES):
            chunk = element[at : at + PACKED_CHUNK_BYTES]
            packed, unpacked = packed + len(chunk), unpacked + len(stream.decompress(chunk))
            check_unpacked_size(unpacked, packed)
        if not stream.eof:  # SciPy would read it, and so skip the checksum.
            raise ValueError("a compressed matrix is truncated or damaged")
