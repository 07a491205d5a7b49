"""One of a job's plots."""

import os
from pathlib import Path
from typing import Literal

from heterocell.sdk.transport import Transport


class Plot:
    """A plot that shows itself in a notebook. The service draws it on each request."""

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport = transport
        self._path = path

    def content(self, format: Literal["png", "svg"] = "png") -> bytes:
        return self._transport.call("GET", f"{self._path}.{format}").content

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write the plot to a .png or .svg file, and return the path."""
        target = Path(file)
        if target.suffix.lower() not in (".png", ".svg"):
            raise ValueError(f"{target.name!r} must end in .png or .svg.")
        target.write_bytes(self.content("svg" if target.suffix.lower() == ".svg" else "png"))
        return target

    def _repr_png_(self) -> bytes:
        return self.content()
