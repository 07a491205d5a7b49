"""A private service that lasts as long as a `with` block."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from heterocell.sdk.client import Client
from heterocell.sdk.errors import UnreachableError
from heterocell.sdk.installation import has_service
from heterocell.sdk.json_calls import FilePath

_SHARED_WITH_OTHERS = ("HETEROCELL_DATABASE_URL", "HETEROCELL_BROKER_URL")


@contextmanager
def local(
    data_dir: FilePath | None = None, *, workers: int | None = None, progress: bool | None = None
) -> Iterator[Client]:
    """Yields a client of a service on loopback. Without `data_dir`, nothing is kept afterwards."""
    if not has_service():
        raise UnreachableError(
            "This is the light client, which starts no service. Connect to one with "
            "heterocell.Client(url, api_key), or install the whole of heterocell."
        )
    with ExitStack() as stack:
        if not data_dir:
            data_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="heterocell-"))
        folder = Path(data_dir)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = secrets.token_urlsafe(32)
        environment = {k: v for k, v in os.environ.items() if k not in _SHARED_WITH_OTHERS}
        environment |= {"HETEROCELL_API_KEY": key, "HETEROCELL_ATTACHED": "1"}
        command = [sys.executable, "-P", "-m", "heterocell", "serve"]
        command += ["--port", "0", "--data-dir", str(folder)]
        command += [] if workers is None else ["--workers", str(workers)]
        log = stack.enter_context((folder / "service.log").open("w+"))
        service = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        stack.callback(service.communicate)
        assert service.stdout
        if not (announcement := service.stdout.readline().split()):
            service.wait()
            log.seek(0)
            raise UnreachableError(f"The service did not start:\n{log.read()[-2000:]}")
        yield stack.enter_context(Client(announcement[-1], key, progress=progress))
