"""Open a ZIP archive, such as a model file or an .npz file, if it is whole and not too large."""

import os
import zipfile
from typing import BinaryIO

import numpy as np

from jaxsvm.io.compression import TooLargeError, check_unpacked_size

# An archive ends in a record with this signature and size, and its count of members at this offset.
END_SIGNATURE, END_BYTES, COUNT_OFFSET = b"PK\x05\x06", 22, 10
# This is the largest 16-bit field. A count of this much says that the true one is stored elsewhere.
MAX_FIELD = 2**16 - 1
# The header before a member names the method that packed it at this offset.
METHOD_OFFSET = 8


def check_archive(archive: zipfile.ZipFile) -> None:
    """Raise `TooLargeError` if a ZIP archive may unpack to too much.

    `zipfile` stops at a member's stated size only if the member was packed by deflate.
    """
    packed = [member for member in archive.infolist() if member.compress_type]
    if any(member.compress_type != zipfile.ZIP_DEFLATED for member in packed):
        raise TooLargeError("the limit on its size can be checked only if it is packed by deflate")
    check_unpacked_size(sum(member.file_size for member in packed))


def open_arrays(file: BinaryIO) -> np.lib.npyio.NpzFile:
    """Open an archive of arrays. Raise one of `zipfile`'s errors if it is not as it was written.

    NumPy trusts an array's header and stops at the end that it states, so it may never reach the
    member's checksum. No checksum covers the directory, so that is compared with its other copies.
    """
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if _stated_count(file) not in (len(members), MAX_FIELD):
            raise zipfile.BadZipFile("its directory has lost a member")
        for member in members:
            if _field_at(file, member.header_offset + METHOD_OFFSET) != member.compress_type:
                raise zipfile.BadZipFile(f"the two headers of {member.filename!r} differ")
        check_archive(archive)
        for member in members:
            with archive.open(member) as content:
                while content.read(2**20):
                    pass
    return np.lib.npyio.NpzFile(file, allow_pickle=False)


def _stated_count(file: BinaryIO) -> int:
    """Return the number of members that the archive's last record states, which `zipfile` ignores.

    Only a comment may follow that record, so it lies near the end.
    """
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(size - END_BYTES - MAX_FIELD, 0))
    tail = file.read(size - start - END_BYTES + len(END_SIGNATURE))
    return _field_at(file, start + tail.rindex(END_SIGNATURE) + COUNT_OFFSET)


def _field_at(file: BinaryIO, offset: int) -> int:
    """Return the 16-bit field at an offset in the file."""
    file.seek(offset)
    return int.from_bytes(file.read(2), "little")
