"""The folder that keeps compiled code from one run of the command to the next."""

import contextlib
import glob
import itertools
import os
import re
import stat
import warnings
from pathlib import Path

import platformdirs

# A run on a table of a new size adds about a megabyte, so this holds a few hundred sizes.
MAX_BYTES = 256 * 2**20
# These are JAX's file names for a compiled function, and for what it has measured on a GPU.
ENTRIES = ("*-cache", "xla_gpu_per_fusion_autotune_cache_dir/*.*")
# JAX reports a damaged entry only by this warning.
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")


def keep_compilations() -> None:
    """Turn on JAX's persistent cache, so that the next run can reuse this one's compiled code."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := own_folder()):
        prune(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("always", UNREADABLE.pattern)


def own_folder() -> Path | None:
    """Return the user's cache folder, or None if it cannot be made or trusted.

    JAX runs the code that it finds there, so no other user may be able to write to it.
    """
    folder = platformdirs.user_cache_path("jaxsvm", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if os.name == "posix" and (status.st_uid != os.geteuid() or is_shared):
        warnings.warn(
            f"Compiled code is not kept, because {folder} is another user's or others can write "
            "to it. Delete it, or set XDG_CACHE_HOME.",
            stacklevel=1,
        )
        return None
    return folder


def prune(folder: Path) -> None:
    """Delete the entries that were used least recently, until the rest fit in `MAX_BYTES`.

    JAX can bound its cache itself, but only with another package installed.
    """
    entries = []
    for path in itertools.chain.from_iterable(map(folder.glob, ENTRIES)):
        with contextlib.suppress(OSError):  # Another run may be pruning too.
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def delete_damaged(warning: str) -> bool:
    """Delete the damaged entry that a warning names, if any, and return whether that was done.

    JAX never replaces an entry, so it would otherwise warn and compile again in every run.
    """
    import jax

    if not (match := UNREADABLE.match(warning)):
        return False
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    try:
        # The warning names only the function, so its entries for other sizes go too.
        for path in folder.glob(f"{glob.escape(match[1])}-*-cache"):
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return folder.is_dir()
