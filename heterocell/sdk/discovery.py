"""How the SDK and the CLI find the service that this user has started."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


def _note() -> Path:
    return platformdirs.user_state_path("heterocell") / "service.json"


@contextmanager
def announced(url: str, key_file: Path | None) -> Iterator[None]:
    note, text = _note(), json.dumps({"url": url, "key_file": key_file and str(key_file)})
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
    """Its address and its admin key, as far as they are known."""
    try:
        note = json.loads(_note().read_text())
        return note["url"], note["key_file"] and Path(note["key_file"]).read_text().strip()
    except FileNotFoundError:
        return None, None
