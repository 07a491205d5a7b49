"""Starts, reuses and ends helpers, and holds each call to its limits of time and memory."""

import asyncio
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from starlette.types import Message

from heterocell.schemas.problems import InvalidInputError, RefusalError, TooLargeError
from heterocell.service.helpers.messages import BLOCK_BYTES, SIZES, Question, packed
from heterocell.store.settings import Settings

Send = Callable[[Message], Awaitable[None]]
# By the path that a file is sent to: the setting that limits its time.
_FILE_LIMITS = {
    "/v1/models": "max_model_seconds",
    "/v1/datasets": "max_upload_seconds",
    "/v1/imports": "max_upload_seconds",
}
_CHECK_SECONDS = 0.1
# A helper that has loaded all the code takes most of this before it does any work.
_LEAST_LIMIT_BYTES = 768 * 2**20
# An idle helper ends at once if it holds this much, or after a while if it is not among the last
# few in use.
_IDLE_BYTES, _IDLE_SECONDS, _ALWAYS_KEPT = 1536 * 2**20, 60, 3
# A process keeps much of what it has freed. So an idle helper that is this much larger than the
# template ends at the next look, unless it holds columns that the explorer has lately drawn.
_GROWTH_BYTES, _LOOK_SECONDS, _DRAWN_SECONDS = 256 * 2**20, 10, 300
_REMEMBERED_PATHS = 64


class HelperLostError(RefusalError):
    """A helper ended, or broke off its reply."""

    status = 500


class ParserCrashError(InvalidInputError):
    """A file ended its parser, or the parser's process."""

    def __init__(self) -> None:
        super().__init__("The file made its parser crash. Is it damaged?")


def _memory_of(pid: int) -> int:
    with suppress(psutil.NoSuchProcess):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


class _Helper:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pid: int, folder: Path
    ) -> None:
        self.reader = reader
        self.writer = writer
        self.folder = folder / str(pid)
        self._process = psutil.Process(pid)
        # It may still have the code and the columns that these needed.
        self.paths: deque[str] = deque(maxlen=_REMEMBERED_PATHS)
        self.last_used = time.monotonic()
        self.last_drawn = -math.inf

    @property
    def memory(self) -> int:
        return _memory_of(self._process.pid)

    def familiarity(self, path: str) -> tuple[bool, bool]:
        """Tell whether it has lately answered this path, and whether one that ends alike."""
        ending = path[-4:]
        return path in self.paths, any(each.endswith(ending) for each in self.paths)

    def end(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self.writer.close()
        asyncio.get_running_loop().run_in_executor(None, self._remove_files)

    def _remove_files(self) -> None:
        with suppress(psutil.Error):
            self._process.wait(timeout=1)
        shutil.rmtree(self.folder, ignore_errors=True)


async def _next_message(reader: asyncio.StreamReader) -> tuple[dict[str, Any], bytes]:
    head_size, block_size = SIZES.unpack(await reader.readexactly(SIZES.size))
    return json.loads(await reader.readexactly(head_size)), await reader.readexactly(block_size)


class HelperPool:
    """The helpers of one API process. Their temporary files go to `folder`."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.folder = folder
        self._settings = settings
        self._idle: list[_Helper] = []
        self._trimming = False
        self._start_template()

    async def answer(self, question: Question, body: bytes, send: Send) -> None:
        """Have a helper answer a call, and pass on its reply as ASGI messages.

        The first message also names the `route`. Cancelling ends the helper.
        """
        helper = self._idle_helper(question.path) or await self._new_helper()
        try:
            helper.writer.write(packed(question._asdict(), body))
            head: dict[str, Any] = {}
            while "complete" not in head:
                head, block = await self._within_limits(helper, question)
                if "status" in head:
                    pairs = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in head["headers"]]
                    await send({**head, "type": "http.response.start", "headers": pairs})
                elif head.get("complete", True):
                    await send({"type": "http.response.body", "body": block, "more_body": not head})
                else:
                    raise HelperLostError("A fault in the service. Its log has more.")
        except BaseException:
            helper.end()
            raise
        self._put_back(helper, question.path)

    def close(self) -> None:
        """End the template and all helpers."""
        self._control.close()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._template.pid, signal.SIGKILL)
        self._template.wait()

    def _start_template(self) -> None:
        self._control, theirs = socket.socketpair()
        environment = {**os.environ, "HETEROCELL_DATA_DIR": str(self._settings.data_dir.absolute())}
        environment.pop("HETEROCELL_API_KEY", None)
        if key := self._settings.encryption_key:
            environment["HETEROCELL_ENCRYPTION_KEY"] = key.get_secret_value()
        module = "heterocell.service.helpers.template"
        with theirs:
            self._template = subprocess.Popen(
                [sys.executable, "-P", "-m", module, self.folder, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _idle_helper(self, path: str) -> _Helper | None:
        for helper in [each for each in self._idle if each.reader.at_eof()]:
            self._retire(helper)
        if not self._idle:
            return None
        helper = max(self._idle, key=lambda each: (each.familiarity(path), each.last_used))
        self._idle.remove(helper)
        return helper

    async def _new_helper(self) -> _Helper:
        template = self._template
        with suppress(HelperLostError):
            return await self._forked()
        # Another call may have found the template gone, and started one.
        if template is self._template:
            self.close()
            self._start_template()
        return await self._forked()

    async def _forked(self) -> _Helper:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=BLOCK_BYTES)
        try:
            with theirs:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            head, _ = await _next_message(reader)
            return _Helper(reader, writer, head["pid"], self.folder)
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            writer.close()
            raise HelperLostError("The service cannot start a process. See its log.") from None
        except BaseException:
            # The helper ends when it finds its socket closed.
            writer.close()
            raise

    def _put_back(self, helper: _Helper, path: str) -> None:
        if path not in helper.paths:
            helper.paths.append(path)
        helper.last_used = time.monotonic()
        if path.endswith("/density"):
            helper.last_drawn = helper.last_used
        self._idle.append(helper)
        if helper.memory > min(_IDLE_BYTES, self._most_bytes):
            self._retire(helper)
        self._trim_later()

    def _trim_later(self) -> None:
        if not self._trimming:
            self._trimming = True
            asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._trim)

    def _trim(self) -> None:
        """End the helpers that are large or have long been idle, and look again if more may be."""
        now, bound = time.monotonic(), _memory_of(self._template.pid) + _GROWTH_BYTES
        large = [each for each in self._idle if each.memory > bound]
        ending = {each for each in large if now - each.last_drawn > _DRAWN_SECONDS}
        ending |= {e for e in self._idle[:-_ALWAYS_KEPT] if now - e.last_used > _IDLE_SECONDS}
        for helper in ending:
            self._retire(helper)
        self._trimming = False
        if len(self._idle) > _ALWAYS_KEPT or not ending.issuperset(large):
            self._trim_later()

    def _retire(self, helper: _Helper) -> None:
        self._idle.remove(helper)
        helper.end()

    @property
    def _most_bytes(self) -> int:
        return max(self._settings.max_worker_bytes, _LEAST_LIMIT_BYTES)

    async def _within_limits(
        self, helper: _Helper, question: Question
    ) -> tuple[dict[str, Any], bytes]:
        """Return the helper's next message. So a download may last, as long as it flows."""
        file_limit = _FILE_LIMITS.get(question.path) if question.method == "POST" else None
        work = "Reading the file" if file_limit else "The call"
        setting = file_limit or "max_call_seconds"
        seconds = getattr(self._settings, setting)
        deadline = time.monotonic() + seconds
        reading = asyncio.ensure_future(_next_message(helper.reader))
        try:
            while not (await asyncio.wait([reading], timeout=_CHECK_SECONDS))[0]:
                if time.monotonic() > deadline:
                    excess = f"took over {seconds:g} s (HETEROCELL_{setting.upper()})"
                elif helper.memory > (most := self._most_bytes):
                    excess = f"needed over {most:,} bytes of memory (HETEROCELL_MAX_WORKER_BYTES)"
                else:
                    continue
                raise TooLargeError(f"{work} {excess}. Make it smaller, or raise the limit.")
            return reading.result()
        except (EOFError, ConnectionError):
            if file_limit:
                raise ParserCrashError from None
            raise HelperLostError("The call's process crashed, or ran out of memory.") from None
        finally:
            reading.cancel()
