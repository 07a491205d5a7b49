"""From bytes to text."""

import charset_normalizer

from heterocell.schemas.problems import InvalidInputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]


def _best_reading(content: bytes) -> charset_normalizer.CharsetMatch:
    # Columns of numbers and symbols look like noise to the library, so none is refused for that.
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=100).best()
    if match is None or "\0" in str(match):
        raise InvalidInputError("The file is not text. Save it as UTF-8.")
    return match


def decode(content: bytes) -> str:
    return str(_best_reading(content))


def encoding_of(sample: bytes) -> str:
    return _best_reading(sample).encoding
