"""How the SDK and the CLI find the service that this user has started."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


def _state_file() -> Path:
    return platformdirs.user_state_path("heterocell") / "service.json"


@contextmanager
def announced(url: str, key_file: Path | None) -> Iterator[None]:
    """Record the service's address and key file for this user's clients, during the block."""
    note = _state_file()
    text = json.dumps({"url": url, "key_file": key_file and str(key_file)})
    # A server's account may have no home to write to.
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(text)
    try:
        yield
    finally:
        with suppress(OSError):
            if note.read_text() == text:
                note.unlink()


def local_service() -> tuple[str | None, str | None]:
    """Return the local service's address and admin key, each None if it is not known."""
    try:
        note = json.loads(_state_file().read_text())
        return note["url"], note["key_file"] and Path(note["key_file"]).read_text().strip()
    except FileNotFoundError:
        return None, None
