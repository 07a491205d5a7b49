"""How the commands report an error."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from heterocell.sdk import errors
from heterocell.sdk.display import printable

# The exit codes.
JOB_FAILED, WRONG_USE, REFUSED, UNREACHABLE, STILL_RUNNING = 1, 2, 3, 4, 5
_CODES = {
    errors.JobError: JOB_FAILED,
    errors.RequestError: REFUSED,
    errors.UnreachableError: UNREACHABLE,
    errors.WaitTimeoutError: STILL_RUNNING,
}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an expected error into one line on standard error, and its exit code."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        # Imported here, so that a command that succeeds need not build its models.
        from heterocell.schemas.problems import RefusalError

        if not isinstance(error, errors.HeterocellError | RefusalError | OSError):
            raise
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
        typer.echo(printable(message), err=True)
        raise typer.Exit(_CODES.get(type(error), WRONG_USE)) from None
