"""The `jaxsvm` command.

JAX is imported only after the arguments have been parsed, so that help and usage errors are quick.
"""

import gc
import os
import sys
import warnings
from argparse import Namespace

from jaxsvm.cli import cache
from jaxsvm.cli.arguments import parse

# A shell's exit statuses for SIGINT and SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141


def main(arguments: list[str] | None = None) -> int:
    """Run a command.

    Parameters
    ----------
    arguments : list of str, optional
        The words after `jaxsvm`. By default they are those of the process.

    Returns
    -------
    int
        The exit status, which is 0 for success and 1 for an error. A usage error raises
        `SystemExit` with the status 2.
    """
    options = parse(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(options, owns_process=arguments is None)
    except BrokenPipeError:
        # The reader has gone, as under `| head`. Python would fail to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print("jaxsvm: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, OSError, MemoryError, ImportError) as error:
        cause = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}"
        print(f"jaxsvm: error: {cause}", file=sys.stderr)
        return 1
    return 0


def _run(options: Namespace, owns_process: bool) -> None:
    """Import the library, and call the command's function."""
    # The imports make a million lasting objects. Looking for garbage among them takes a second,
    # in passes during the imports and at exit.
    gc.disable()
    try:
        cache.keep_compilations()
        from jaxsvm.cli.predict import predict
        from jaxsvm.cli.saved import evaluate, export
        from jaxsvm.cli.train import train
    finally:
        if owns_process:
            gc.freeze()
        gc.enable()
    commands = {"predict": predict, "evaluate": evaluate, "export": export}
    commands.get(options.command, train)(options)
    sys.stdout.flush()


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning without its source line, unless it is of a cache entry that can be mended."""
    if not cache.delete_damaged(str(message)):
        print(f"warning: {message}", file=sys.stderr)
