"""What goes wrong, as the user is told it."""

import difflib
from collections.abc import Iterable
from http import HTTPStatus
from itertools import islice

from pydantic import BaseModel, ConfigDict, JsonValue

_EXAMPLE: dict[str, JsonValue] = {
    "type": "about:blank",
    "title": "Unprocessable Entity",
    "status": 422,
    "detail": "vary: the model has no symbol 'km88'. Did you mean 'km8'?",
}


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    type: str = "about:blank"
    title: str
    status: int
    detail: str

    @classmethod
    def of(cls, status: int, detail: str) -> "Problem":
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail)


class RefusalError(Exception):
    """A fault on the user's side. The message names the cause and the remedy."""

    status = 400


class InvalidInputError(RefusalError, ValueError):
    """The request or the data cannot be used as they are."""

    status = 422


class UnauthorizedError(RefusalError):
    """The call has no valid key."""

    status = 401


class ForbiddenError(RefusalError):
    """The key does not allow the call."""

    status = 403


class NotFoundError(RefusalError):
    """The project has nothing with that id or name."""

    status = 404


class ConflictError(RefusalError):
    """The call does not suit the present state of a job or dataset."""

    status = 409


class TooLargeError(RefusalError):
    """The input exceeds a limit of size, memory or time."""

    status = 413


class TooManyError(RefusalError):
    """The project has made too many calls, or has too many unfinished jobs."""

    status = 429


def quoted(names: Iterable[object], most: int = 12) -> str:
    """Return the first `most` names in quotes, for a message."""
    shown = [repr(str(name)[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid name, or else lists the valid ones."""
    by_folded = {choice.casefold(): choice for choice in valid}
    close = difflib.get_close_matches(name[:80].casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {quoted(by_folded.values())}." if by_folded else "There are none."
