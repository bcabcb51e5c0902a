"""Messages and progress bars. They go to stderr, so stdout holds results alone."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Markup and emoji codes are off so that file and class names print as they are.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
stdout = Console(markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Tell the user one line."""
    stderr.print(message)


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
        disable=disable or not (stderr.is_terminal or stderr.is_jupyter),
    )
