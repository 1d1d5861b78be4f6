"""Where a command's results go: standard output, and the files of --out and --plot.

Everything else, such as notes and warnings, goes to standard error.
"""

import contextlib
import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxsvm.cli.figures import Panel, draw, image_format
from jaxsvm.cli.screen import as_table, printable
from jaxsvm.io.atomic import replacing
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.saving import write_model


def tell(*notes: str | None) -> None:
    """Print each note that is not None to standard error."""
    for note in filter(None, notes):
        print(printable(note), file=sys.stderr)


def check_outputs(options: Namespace) -> None:
    """Refuse now an output file that would fail, or do harm, after all the work."""
    taken = [Path(path).resolve() for path in (options.model, options.data, options.test) if path]
    for flag, path in (("--out", options.out), ("--plot", options.plot)):
        if path is None:
            continue
        target = Path(path).resolve()
        if target in taken:
            raise ValueError(f"{flag} {path} would overwrite another file of this command")
        if target.is_dir() or not os.access(target.parent, os.W_OK):
            raise ValueError(
                f"{flag} {path} cannot be written: it must be a file in a writable folder"
            )
        taken.append(target)
    if options.plot:
        image_format(options.plot)


def write_results(
    options: Namespace, report: dict[str, Any], panels: list[Panel], model: FileModel | None = None
) -> None:
    """Print the report, and write the picture and the model where the flags ask for them.

    The new files take their places last, so that a failure leaves earlier ones as they were.
    """
    with contextlib.ExitStack() as drafts:
        if options.out:
            write_model(model, drafts.enter_context(replacing(options.out)))
        if options.plot:
            draw(panels, drafts.enter_context(replacing(options.plot)), options.plot)
        print(json.dumps(report, allow_nan=False) if options.json else as_table(report), flush=True)
