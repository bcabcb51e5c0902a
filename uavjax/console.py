"""Messages and progress bars. They go to stderr, so stdout holds results alone."""

from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Markup and emoji codes are off so that file and class names print as they are.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
stdout = Console(markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Tell the user one line."""
    stderr.print(message)


def some(count: int, noun: str) -> str:
    """As in "1 image" and "2,000 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def progress(*, disable: bool = False) -> Progress:
    """A progress bar that leaves nothing behind, and draws nothing into a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        # In a notebook rich draws with ipywidgets, and warns if that is missing.
        disable=disable or not (find_spec("ipywidgets") if stderr.is_jupyter else stderr.is_terminal),
    )
