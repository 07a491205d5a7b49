"""From bytes to text."""

from bs4.dammit import UnicodeDammit

from heterocell.schemas.problems import InvalidInputError


def _read(content: bytes) -> UnicodeDammit:
    """By the byte order mark, else as UTF-8 where that is valid, else as Windows saves text."""
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])


def check_is_text(text: str) -> str:
    if "\0" in text:
        raise InvalidInputError("The file is not text: it holds a NUL character. Save it as UTF-8.")
    return text


def decode(content: bytes) -> str:
    return check_is_text(_read(content).unicode_markup or "")


def encoding_of(sample: bytes) -> str:
    return _read(sample).original_encoding or "utf-8"
