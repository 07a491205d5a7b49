"""What goes wrong, as the user is told it."""

import difflib
from collections.abc import Iterable
from http import HTTPStatus
from itertools import islice

from pydantic import BaseModel, ConfigDict, JsonValue

NO_WILDCARDS = "Wildcards and patterns are not understood, so write each name in full."
_MOST_CHOICES, _FEW = 80, 20
_EXAMPLE: dict[str, JsonValue] = {
    "type": "about:blank",
    "title": "Unprocessable Entity",
    "status": 422,
    "detail": "vary: the model has no symbol 'KM8'. Did you mean 'km8'?",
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


class UnknownFieldError(ValueError):
    """Part of a request has a field that it does not take."""

    def __init__(self, name: str, known: list[str]) -> None:
        super().__init__(f"unknown field {quoted([name])}. {suggestion(name, known)}")
        self.name, self.known = name, known


def quoted(names: Iterable[object], most: int = 12) -> str:
    """Return the first `most` names in quotes, for a message."""
    shown = [repr(str(name)[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (" and others" if len(shown) > most else "")


def choices(valid: Iterable[str]) -> str:
    """Return a sentence that lists the valid names: all of them, unless they are very many."""
    names = list(dict.fromkeys(valid))
    if len(names) > _MOST_CHOICES:
        return f"There are {len(names):,} to choose from, such as {quoted(names[:_FEW], _FEW)}."
    return f"Choose from {quoted(names, _MOST_CHOICES)}." if names else "There are none."


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return sentences that offer the closest valid name, and list the others, closest first."""
    folded = {choice: choice.casefold() for choice in valid}
    wanted = name[:80].casefold()
    alike = difflib.get_close_matches(wanted, set(folded.values()), n=_FEW)
    close = [choice for match in alike for choice in folded if folded[choice] == match]
    containing = [choice for choice in folded if wanted in folded[choice]]
    listed = choices([*close, *containing, *folded])
    if "*" in name:
        return f"{NO_WILDCARDS} {listed}"
    if not close:
        return listed
    is_certain = folded[close[0]] == wanted or len(folded) == 1
    return f"Did you mean {close[0]!r}?" + ("" if is_certain else f" {listed}")
