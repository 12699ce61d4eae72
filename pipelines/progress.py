"""Progress bars and messages, on standard error."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.text import Text

LOG_INTERVAL_S = 10.0  # between progress lines when standard error is not a terminal
_SPEED_WINDOW_S = 300.0
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

_console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def print_message(text: str) -> None:
    """Print `text` on standard error, above the progress bar if there is one."""
    # A file name may contain a terminal's escape sequences, or bytes that are not UTF-8.
    escaped_text = _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    _console.print(escaped_text, soft_wrap=True)


class ProgressReporter:
    """Updates the only task of a `rich.progress.Progress`, and logs it periodically when there is no terminal."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        [self._task] = progress.tasks
        self._last_log_time = time.monotonic()

    @property
    def done(self) -> int:
        """The number of completed units."""
        return int(self._task.completed)

    def advance(self, count: int = 1) -> None:
        """Add `count` completed units."""
        self._progress.update(self._task.id, advance=count)
        self._log_if_due()

    def update(self, *, total: int | None = None, note: str | None = None) -> None:
        """Set the expected number of units, or the text shown after the counts. None keeps the current value."""
        if total is not None:  # `Progress.update(total=)` would also discard the speed estimate
            self._task.total, self._task.finished_time = total, None
        if note is not None:
            self._progress.update(self._task.id, note=note)
        self._log_if_due()

    def _log_if_due(self) -> None:
        if not _console.is_terminal and time.monotonic() - self._last_log_time >= LOG_INTERVAL_S:
            self._last_log_time = time.monotonic()
            print_message(f"{self._task.description}: {_format_status(self._task)}")


class _StatusColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_format_status(task))


def _format_status(task: Task) -> str:
    """Return the counts, speed, remaining time and note of `task`: "5/20 files, 2.5 files/s, 0:00:06 left"."""
    unit = task.fields["unit"]
    parts = [f"{task.completed:,}{'' if task.total is None else f'/{task.total:,}'} {unit}"]
    if speed := task.speed:
        parts.append(f"{speed:,.{1 if speed >= 1 else 2}f} {unit}/s")
    if (remaining_s := task.time_remaining or 0) > 0:
        parts.append(f"{timedelta(seconds=remaining_s)} left")
    return ", ".join(filter(None, [*parts, task.fields["note"]]))


@contextmanager
def show_progress(
    description: str, total: int | None = None, unit: str = "files", done: int = 0
) -> Iterator[ProgressReporter]:
    """Show a progress bar on a terminal; elsewhere, log a plain line every `LOG_INTERVAL_S` seconds.

    Args:
        description: The label before the bar.
        total: The expected number of units; None if unknown.
        unit: The plural noun for what is counted.
        done: Units that an earlier run completed. They do not count toward the speed.
    """
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        _StatusColumn(),
        console=_console,
        speed_estimate_period=_SPEED_WINDOW_S,
        transient=True,
        redirect_stdout=False,  # standard output carries results
    )
    progress.add_task(description, total=total, completed=done, unit=unit, note="")
    with progress if _console.is_terminal else nullcontext():
        yield ProgressReporter(progress)
