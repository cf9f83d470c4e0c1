"""Show how work goes: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from pixelpg.errors import printable

LINE_SECONDS, CELL_SECONDS = 10.0, 0.5
LONGEST_SECONDS = 1e9


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit here, and lose the run along with its reader."""
        self.quiet = True


def restore_terminal() -> None:
    """Tidy up after a process that was killed while it drew the bar."""
    console = _Console(stderr=True)
    if console.is_terminal:
        console.show_cursor()
        console.line()


class Display:
    def __init__(self, step: int, total: int, shown: bool) -> None:
        self._first_step, self._total, self._shown = step, total, shown
        self._console = _Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._started = self._printed = time.monotonic()
        columns = BarColumn(bar_width=20), TaskProgressColumn(), TextColumn("{task.description}")
        bar = shown and self._console.is_terminal and not self._console.is_dumb_terminal
        self._bar = Progress(*columns, console=self._console, disable=not bar, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=total, completed=step)
        self._rivals = ""
        self._cell: Any = None  # a notebook's bar; rich's own would need ipywidgets

    def __enter__(self) -> "Display":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        if self._shown:
            with contextlib.suppress(OSError):  # such as a full disk under a redirected stderr
                self._console.print(*map(printable, text.split("\n")), sep="\n")

    def update(self, line: dict[str, Any], last: bool) -> None:
        now, step = time.monotonic(), line["step"]
        speed = (step - self._first_step) / max(now - self._started, 1e-9)
        seconds = 0 if last else (self._total - step) / max(speed, 1e-3)
        left = timedelta(seconds=round(min(seconds, LONGEST_SECONDS)))
        score = "none yet" if line["score"] is None else f"{line['score']:.4g}"
        if "against_best" in line:  # only evaluations have it
            self._rivals = f" against random, {line['against_best']:.2f} against its best"
        text = f"step {step:,}  score {score}{self._rivals}  {speed:,.0f} steps/s  {left} left"
        self._bar.update(self._task, completed=step, description=text)
        if self._shown and self._console.is_jupyter:
            if last or now - self._printed >= CELL_SECONDS:
                self._printed = now
                self._show_in_cell(step, text)
        elif self._bar.disable and (last or now - self._printed >= LINE_SECONDS):
            self._printed = now
            self.say(text)

    def _show_in_cell(self, step: int, text: str) -> None:
        from IPython.display import display

        bar = f'<progress value="{step}" max="{self._total}"></progress> {text}'
        content = {"text/html": bar, "text/plain": text}
        if self._cell:
            self._cell.update(content, raw=True)
        else:
            self._cell = display(content, raw=True, display_id=True)


@contextlib.contextmanager
def progress(what: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A counter on a terminal, and nothing elsewhere. Call the result to advance it."""
    columns = "{task.description}", MofNCompleteColumn(), TimeElapsedColumn()
    if not sys.stderr.isatty():
        yield lambda: None
        return
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)
