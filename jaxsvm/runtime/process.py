"""What lets a process run for ever: a bound on compiled code, and an error in place of a hang."""

import gc
import os
import threading
from pathlib import Path
from typing import Any, TypeVar

import jax

J = TypeVar("J")

# Memory maps that compiled code may take before ours is released. Linux allows 65,530 in all.
MOST_MAPS = 20_000
# What a compilation is taken to add, where the system does not say.
MAPS_PER_COMPILATION = 25

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_lock = threading.Lock()
_owner: int | None = None
_compilations = _counted = _release_at = 0
_own: list[Any] = []


def releasable(jitted: J) -> J:
    """Let this function's compiled code be released. The caller's own functions are left alone."""
    _own.append(jitted)
    return jitted


def refuse_fork() -> None:
    """JAX's threads do not survive a fork, and a child would wait for them for ever."""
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
    """Call at the start of a user's call. JAX keeps the code for every shape that it has seen."""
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
    if not _MAPS.exists():
        return _compilations * MAPS_PER_COMPILATION
    return _MAPS.read_bytes().count(b"\n")


def _set_bound() -> None:
    """Half of the room is left for the next call, and for the rest of the program."""
    global _release_at
    used = _maps()
    room = int(_LIMIT.read_text()) - used if _LIMIT.exists() else 2 * MOST_MAPS
    _release_at = used + min(MOST_MAPS, room // 2)
