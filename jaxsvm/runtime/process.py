"""What lets a process run for ever: a bound on compiled code, and an error in place of a hang.

JAX keeps the compiled code for every shape that it has seen. Each program holds memory maps, and a
process crashes when it reaches the system's limit on those. So the library counts them, and frees
its own programs when there are too many.
"""

import gc
import os
import threading
from pathlib import Path
from typing import Any

import jax

# The memory maps that compiled code may take before ours is freed. Linux allows 65,530 in all.
MOST_MAPS = 20_000
# The maps that a compilation is taken to add, on a system that does not list them.
MAPS_PER_COMPILATION = 25

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_lock = threading.Lock()
_owner: int | None = None  # the process that first used the library
_compilations = _counted = _release_at = 0
_own: list[Any] = []  # the library's jitted functions


def releasable(jitted: Any) -> Any:
    """Let this function's compiled code be freed. The caller's own functions are left alone."""
    _own.append(jitted)
    return jitted


def refuse_fork() -> None:
    """Raise in a forked child, which would wait for ever for JAX's threads.

    The first call notes the process, and begins to count compilations.
    """
    global _owner
    if _owner is None:
        _owner = os.getpid()
        jax.monitoring.register_event_duration_secs_listener(_count_compilation)
        _set_bound()
    elif _owner != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used jaxsvm, and JAX does not survive a "
            "fork. Start workers with multiprocessing.get_context('spawn') or with joblib, or "
            "fork before the first fit or prediction."
        )


def enter() -> None:
    """Begin a user's call: refuse a fork, and free compiled code if there is too much of it."""
    global _counted
    refuse_fork()
    if _counted == _compilations:
        return
    with _lock:
        _counted = _compilations
        if _maps() > _release_at:
            for function in _own:
                function.clear_cache()
            gc.collect()
            _set_bound()


def _count_compilation(event: str, duration_secs: float, **_: str | int) -> None:
    global _compilations
    _compilations += event.endswith("backend_compile_duration")


def _maps() -> int:
    """Count the process's memory maps, or else estimate them."""
    if not _MAPS.exists():
        return _compilations * MAPS_PER_COMPILATION
    return _MAPS.read_bytes().count(b"\n")


def _set_bound() -> None:
    """Set the next point of release, leaving half of the room for the rest of the program."""
    global _release_at
    used = _maps()
    room = int(_LIMIT.read_text()) - used if _LIMIT.exists() else 2 * MOST_MAPS
    _release_at = used + min(MOST_MAPS, room // 2)
