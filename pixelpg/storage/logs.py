"""Write a run's metrics, as JSON lines and for TensorBoard."""

import contextlib
import json
import os
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from pixelpg.storage.files import writing
from pixelpg.storage.runs import METRICS, RunFolder

BOARD_SECONDS = 1.0  # between TensorBoard points; its writer is slow, and the JSON has them all


class Logs:
    def __init__(self, folder: RunFolder, size: int = 0, step: int = 0) -> None:
        """Go on from a log of `size` bytes at `step`, dropping whatever was written after that."""
        self._path = folder.inside(METRICS)
        board = folder.inside("tensorboard")
        with writing(self._path):
            self._lines = self._path.open("ab")
            self._lines.truncate(min(size, self._lines.tell()))
            board.mkdir(exist_ok=True)
            self._board = (board / f"events.out.tfevents.{time.time():.6f}").open("xb")
            self._event(Event(file_version="brain.Event:2"))
            if step:
                self._event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))
        self._board_due = 0.0

    def write(self, line: dict[str, Any], last: bool = False) -> None:
        with writing(self._path):
            self._lines.write(json.dumps(line).encode() + b"\n")
            self._lines.flush()
            if last or time.monotonic() >= self._board_due or "eval_score" in line:
                self._board_due = time.monotonic() + BOARD_SECONDS
                event = Event(step=line["step"])
                for name, value in line.items():
                    if value is not None and name != "step":
                        event.summary.value.add(tag=name, simple_value=value)
                self._event(event)

    def sync(self) -> int:
        """Put the log on the disk and return its size, which a checkpoint remembers."""
        with writing(self._path):
            os.fsync(self._lines.fileno())
            return os.fstat(self._lines.fileno()).st_size

    def close(self) -> None:
        for file in (self._lines, self._board):
            with contextlib.suppress(OSError):  # the write that failed has reported it
                file.close()

    def _event(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._board).write(event.SerializeToString())
        self._board.flush()
