"""Let a worker's updates reach a hook that stays, with its state, in the launching process."""

import contextlib
import os
from multiprocessing.connection import Client, Connection, Listener, wait
from pathlib import Path

import cloudpickle

from pixelpg.envs.processes import sendable
from pixelpg.errors import PixelpgError, RunError
from pixelpg.training.hook import AfterUpdate, Ask, Call, Line

HOST = "127.0.0.1"


class WorkerEnd:
    """Stands in for the hook. It listens, so that the launcher never waits on a dead worker."""

    def __init__(self, port_file: Path, key: bytes) -> None:
        self._port_file, self._key = port_file, key
        self._pipe: Connection | None = None

    def __call__(self, line: Line, ask: Ask) -> bool:
        pipe = self._pipe = self._pipe or self._accept()
        pipe.send(line)
        while not isinstance(word := cloudpickle.loads(pipe.recv_bytes()), bool):
            try:
                answer = sendable(ask(word), "result")
            except PixelpgError as error:
                answer = cloudpickle.dumps(error)
            pipe.send_bytes(answer)
        return word

    def _accept(self) -> Connection:
        with Listener((HOST, 0), authkey=self._key) as listener:
            (draft := self._port_file.with_suffix(".draft")).write_text(str(listener.address[1]))
            draft.replace(self._port_file)
            return listener.accept()


class LauncherEnd:
    def __init__(self, hook: AfterUpdate, scratch: Path) -> None:
        self._hook, self._port_file, self._key = hook, scratch / "hook", os.urandom(32)
        self._pipe: Connection | None = None
        self.stand_in = WorkerEnd(self._port_file, self._key)

    def serve(self, seconds: float) -> bool:
        """Call the hook if an update comes within that time. False if no worker is connected."""
        with contextlib.suppress(EOFError, OSError):  # a worker's death is reported as such
            if self._pipe is None:
                self._pipe = Client((HOST, int(self._port_file.read_text())), authkey=self._key)
            if wait([self._pipe], seconds):
                stop = self._hook(self._pipe.recv(), self._ask)
                self._pipe.send_bytes(cloudpickle.dumps(stop))
            return True
        return False

    def close(self) -> None:
        if self._pipe:
            self._pipe.close()

    def _ask(self, call: Call | None) -> object:
        assert self._pipe
        try:
            self._pipe.send_bytes(sendable(call, "arguments"))
            answer = cloudpickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            raise RunError("the workers have ended.") from None
        if isinstance(answer, PixelpgError):
            raise answer
        return answer
