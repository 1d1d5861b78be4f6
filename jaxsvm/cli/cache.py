"""The folder that keeps compiled code from one run to the next."""

import contextlib
import glob
import os
import re
import stat
import warnings
from pathlib import Path

import platformdirs

# A run of a new size adds about a megabyte.
MAX_BYTES = 256 * 2**20
# JAX's names for a compiled function, and for what it has measured on a GPU.
ENTRIES = ("*-cache", "xla_gpu_per_fusion_autotune_cache_dir/*.*")
# JAX's warning, which is its only word of a damaged entry.
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")


def keep_compilations() -> None:
    """Let the next run reuse this one's compiled code."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := own_folder()):
        prune(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("always", UNREADABLE.pattern)


def own_folder() -> Path | None:
    """The cache, unless others could put code in it, which JAX would run."""
    folder = platformdirs.user_cache_path("jaxsvm", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None  # only slower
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
    """Keep the entries that were used last. JAX's own bound needs another package."""
    entries = []
    for path in (path for pattern in ENTRIES for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):  # another run may be pruning too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def heal(warning: str) -> bool:
    """Whether the warning was of a damaged entry, which is now deleted. JAX never replaces one."""
    if not (match := UNREADABLE.match(warning)):
        return False
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    # The warning names only the function, so its other sizes go too.
    entries = list(folder.glob(f"{glob.escape(match[1])}-*-cache"))
    try:
        for path in entries:
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return folder.is_dir()
