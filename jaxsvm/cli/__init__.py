"""The command line. JAX is imported only once the arguments are known to need it."""

import gc
import os
import sys
import warnings

from jaxsvm.cli import cache
from jaxsvm.cli.arguments import parse

INTERRUPTED, PIPE_CLOSED = 130, 141


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parse(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # Imports make a million lasting objects. Collecting among them takes a second, in
            # passes during the imports and at exit.
            gc.disable()
            try:
                cache.keep_compilations()
                from jaxsvm.cli import serve, train
            finally:
                if arguments is None:  # else the process is the caller's
                    gc.freeze()
                gc.enable()
            of_saved = {
                "predict": serve.predict,
                "evaluate": serve.evaluate,
                "export": serve.export,
            }
            of_saved.get(options.command, train.train)(options)
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print("jaxsvm: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, OSError, MemoryError, ImportError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}"
        print(f"jaxsvm: error: {cause or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not cache.heal(str(message)):
        print(f"warning: {message}", file=sys.stderr)
