"""One of a job's plots."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from heterocell.sdk.transport import Transport

_FORMATS = (".png", ".svg", ".pdf")


class Plot:
    """A plot that shows itself in a notebook. The service draws it on each request.

    `options` are those of the HTTP call, such as `title`, `names`, `order`, `width` and `dpi`.
    """

    def __init__(self, transport: Transport, path: str, options: Mapping[str, Any]) -> None:
        self._transport = transport
        self._path = path
        self._query = dict(options)
        if (names := options.get("names")) is not None:
            self._query["names"] = json.dumps({_label(k): str(v) for k, v in names.items()})
        if not isinstance(order := options.get("order"), str | None):
            self._query["order"] = list(map(_label, order))

    def content(self, format: Literal["png", "svg", "pdf"] = "png") -> bytes:
        return self._drawn(f".{format}")

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write the plot to a .png, .svg or .pdf file, and return the path."""
        target = Path(file)
        if target.suffix.lower() not in _FORMATS:
            raise ValueError(f"{target.name!r} must end in .png, .svg or .pdf.")
        target.write_bytes(self._drawn(target.suffix.lower()))
        return target

    def _drawn(self, suffix: str) -> bytes:
        return self._transport.call("GET", self._path + suffix, **self._query).content

    def _repr_png_(self) -> bytes:
        return self.content()


def _label(value: Any) -> str:
    """Spell a value as results spell conditions, in which 2.0 is 2 and True is true."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
