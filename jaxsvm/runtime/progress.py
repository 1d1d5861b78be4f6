"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

# After this many seconds, work on a terminal shows a bar without being asked.
PATIENCE = 2.0


class Progress:
    """The bar of one call. If `verbose` is None, it is shown only for long work on a terminal."""

    def __init__(self, verbose: bool | None = False) -> None:
        self.verbose = verbose
        self.bar: tqdm | None = None

    @contextlib.contextmanager
    def showing(self, title: str, n_steps: int) -> Iterator[None]:
        """Show a bar of `n_steps` steps during this block, if one is wanted."""
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        if not (is_terminal if self.verbose is None else self.verbose):
            yield
            return
        from tqdm import tqdm

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        delay, stays = (0, True) if self.verbose else (PATIENCE, False)
        with tqdm(
            desc=title, total=100 * n_steps, bar_format=layout, miniters=0, delay=delay, leave=stays
        ) as self.bar:
            yield

    def advance(self, n_steps: float = 1, note: str = "") -> None:
        """Move the bar by whole or partial steps, but never past its end."""
        if self.bar is not None:
            self.bar.set_postfix_str(note, refresh=False)
            self.bar.update(max(min(round(100 * n_steps), self.bar.total - self.bar.n), 0))
