"""From bytes to text."""

import charset_normalizer

from heterocell.schemas.problems import InvalidInputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]


def decode(content: bytes) -> str:
    # Columns of numbers and symbols look like noise to the library, so none is turned down for that.
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=100).best()
    if match is None or "\0" in str(match):
        raise InvalidInputError("The file is not text. Save it as UTF-8.")
    return str(match)
