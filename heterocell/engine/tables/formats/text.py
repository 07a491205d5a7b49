"""From bytes to text."""

from bs4 import UnicodeDammit

from heterocell.schemas.problems import InvalidInputError


def _read(content: bytes) -> UnicodeDammit:
    """Decode by the byte order mark, else as UTF-8 where that is valid, else as Windows-1252.

    The order is fixed: statistical detectors, such as charset-normalizer, misread short tables.
    """
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])


def check_is_text(text: str) -> str:
    """Return the text, or refuse it if a NUL shows that the file is binary."""
    if "\0" in text:
        raise InvalidInputError("The file is not text: it holds a NUL character. Save it as UTF-8.")
    return text


def decode(content: bytes) -> str:
    """Return a file's content as text, without its byte order mark."""
    return check_is_text(_read(content).unicode_markup or "")


def encoding_of(sample: bytes) -> str:
    """Return the name of the codec that reads a sample of a file."""
    # For an empty sample, BeautifulSoup would log that characters were lost.
    return (_read(sample).original_encoding if sample else None) or "utf-8"
