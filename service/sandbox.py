"""Files are read in processes of their own, so that a parser cannot take the API down."""

import errno
import json
import queue
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from heterocell.schemas.problems import InvalidInputError, RefusalError, TooLargeError

_PROCESSES = 4
_POLL_SECONDS = 0.1


class _Reader:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            handle = theirs.fileno()
            command = [sys.executable, "-P", "-m", "heterocell.service.readers", str(handle)]
            self.process = psutil.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[handle], start_new_session=True
            )
        self._pipe = Connection(ours.detach())

    def ask(self, question: dict[str, Any], seconds: float, memory: int) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        try:
            self._pipe.send_bytes(json.dumps(question).encode())
            while not self._pipe.poll(_POLL_SECONDS):
                if time.monotonic() > deadline:
                    raise TooLargeError(
                        f"Reading the file took over {seconds:g} s. Make it smaller."
                    )
                if self.process.memory_info().rss > memory:
                    raise TooLargeError(f"Reading the file needed over {memory:,} bytes of memory.")
            return dict(json.loads(self._pipe.recv_bytes()))
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            raise InvalidInputError("The file made its parser crash. Is it damaged?") from None

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.communicate()
        self._pipe.close()


class Sandbox:
    """A pool of reader processes, each limited to `memory` bytes."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        # The one used last is used next, so the others start only when calls overlap.
        self._idle: queue.LifoQueue[_Reader | None] = queue.LifoQueue()
        for reader in [*[None] * (_PROCESSES - 1), _Reader()]:
            self._idle.put(reader)

    def run(self, task: str, seconds: float, **arguments: Any) -> Any:
        """Call the function `task` of `readers` and return its value; all data passes as JSON."""
        reader = self._idle.get()
        try:
            if reader is None or reader.process.poll() is not None:
                reader = _Reader()
            reply = reader.ask({"task": task, "arguments": arguments}, seconds, self._memory)
        except BaseException:
            if reader:
                reader.close()
            raise
        finally:
            self._idle.put(reader)
        if "value" in reply:
            return reply["value"]
        if "detail" not in reply:
            raise OSError(errno.ENOSPC, "The disk is full.")
        refusal = RefusalError(reply["detail"])
        refusal.status = reply["status"]
        raise refusal

    def close(self) -> None:
        while not self._idle.empty():
            if reader := self._idle.get():
                reader.close()
