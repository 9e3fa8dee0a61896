"""Progress bars: on standard error, and only when that is a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")

console = Console(stderr=True)


def progress_bar() -> Progress:
    """A bar that clears itself when its `with` block ends."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a progress bar."""
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=escape(description))
