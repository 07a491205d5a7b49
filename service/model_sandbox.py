"""Reads models in a process of their own, so that a native parser cannot take the API down."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import ModelDescription


class ModelSandbox:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def read(self, content: bytes) -> tuple[str, ModelDescription]:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self._running = _start()
            pipe, reply = self._running[1], None
            with suppress(EOFError, ConnectionError):
                pipe.send_bytes(content)
                reply = json.loads(pipe.recv_bytes()) if pipe.poll(self._seconds) else {}
            if not reply:
                self.close()
        if reply is None:
            raise InvalidInputError("The model made its parser crash. Check it with libSBML.")
        if "sbml" not in reply:
            slow = f"Reading the model took over {self._seconds:g} s. Make it smaller."
            raise InvalidInputError(reply.get("refusal", slow))
        return reply["sbml"], ModelDescription(**reply["description"])

    def close(self) -> None:
        if self._running:
            process, pipe = self._running
            process.kill()
            process.wait()
            pipe.close()
        self._running = None


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return process, Connection(ours.detach())


def _serve(pipe: Connection) -> None:
    from heterocell.engine.simulation.model_files import read_model

    with suppress(EOFError, ConnectionError):
        while True:
            try:
                sbml, description = read_model(pipe.recv_bytes())
                reply = {"sbml": sbml, "description": description.model_dump()}
            except InvalidInputError as error:
                reply = {"refusal": str(error)}
            pipe.send_bytes(json.dumps(reply).encode())


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
