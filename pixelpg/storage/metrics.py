"""Write a run's metrics, as JSON lines and for TensorBoard."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer import event_file_writer
from tensorboard.summary.writer.record_writer import RecordWriter

from pixelpg.storage.files import writing
from pixelpg.storage.runs import METRICS, RunFolder

BOARD = "tensorboard"
BOARD_SECONDS = 1.0  # between TensorBoard points; its writer is slow, and the JSON has them all


class MetricsWriter:
    def __init__(self, folder: RunFolder, size: int = 0, step: int = 0) -> None:
        """Go on from a log of `size` bytes at `step`, dropping whatever was written after that."""
        self._path = folder.inside(METRICS)
        with writing(self._path):
            self._lines = self._path.open("ab")
            self._lines.truncate(min(size, self._lines.tell()))
            self._board = _new_events(folder.inside(BOARD))
            # On this event, TensorBoard forgets the steps after `step`.
            self._event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))
        self._board_due = 0.0
        self._unshown: dict[str, Any] | None = None

    def write(self, line: dict[str, Any]) -> None:
        with writing(self._path):
            self._lines.write(json.dumps(line).encode() + b"\n")
            self._lines.flush()
            self._unshown = line
            if time.monotonic() >= self._board_due or "eval_score" in line:
                self._show()

    def sync(self) -> int:
        """Put the log on the disk and return its size, which a checkpoint remembers."""
        with writing(self._path):
            self._show()
            os.fsync(self._lines.fileno())
            return os.fstat(self._lines.fileno()).st_size

    def close(self) -> None:
        for file in (self._lines, self._board):
            with contextlib.suppress(OSError):  # the write that failed has reported it
                file.close()

    def _show(self) -> None:
        if line := self._unshown:
            self._unshown, self._board_due = None, time.monotonic() + BOARD_SECONDS
            event = Event(step=line["step"])
            for name, value in line.items():
                if value is not None and name != "step":
                    event.summary.value.add(tag=name, simple_value=value)
            self._event(event)

    def _event(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._board).write(event.SerializeToString())
        self._board.flush()


def _new_events(board: Path) -> BinaryIO:
    """TensorBoard's own writer makes the file, since trackers such as W&B watch for that. We add
    to it ourselves: that writer's thread would keep a full disk from us."""
    suffix = f".{time.time():.6f}"
    event_file_writer.EventFileWriter(str(board.absolute()), filename_suffix=suffix).close()
    return next(board.glob(f"*{suffix}")).open("ab")
