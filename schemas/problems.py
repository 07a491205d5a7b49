"""What goes wrong, as the user is told it."""

import difflib
from collections.abc import Iterable
from http import HTTPStatus
from itertools import islice

from pydantic import BaseModel, ConfigDict


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "about:blank",
                    "title": "Unprocessable Entity",
                    "status": 422,
                    "detail": "vary: the model has no symbol 'km88'. Did you mean 'km8'?",
                }
            ]
        }
    )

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
    status = 422


class UnauthorizedError(RefusalError):
    status = 401


class ForbiddenError(RefusalError):
    status = 403


class NotFoundError(RefusalError):
    status = 404


class ConflictError(RefusalError):
    status = 409


class TooLargeError(RefusalError):
    status = 413


class TooManyError(RefusalError):
    status = 429


def quoted(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(str(name)[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that leads from a wrong name to a right one."""
    by_folded = {choice.casefold(): choice for choice in valid}
    close = difflib.get_close_matches(name[:80].casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {quoted(by_folded.values())}." if by_folded else "There are none."
