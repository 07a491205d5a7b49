"""eLabFTW, through its makers' client."""

import html
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import elabapi_python as elab
import urllib3
from elabapi_python.rest import ApiException

from heterocell.schemas.base import Destination
from heterocell.schemas.lims import ImportRequest
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.service.lims.errors import RemoteError
from heterocell.service.lims.report import Report
from heterocell.store.catalogue import Row

_TIMEOUTS = (10, 300)
_EXPERIMENTS = "experiments"
# The client holds an upload in memory, and servers take about this much by default.
_LARGEST_UPLOAD = 100 * 2**20


@contextmanager
def _client(connection: Row) -> Iterator[Any]:
    configuration = elab.Configuration()
    configuration.host = f"{connection.url.rstrip('/').removesuffix('/api/v2')}/api/v2"
    client = elab.ApiClient(configuration, "Authorization", connection.secret)
    # It follows no redirect, repeats no write, and trusts the system's certificates.
    client.rest_client.pool_manager = urllib3.PoolManager(retries=False)
    try:
        yield client
    except ApiException as error:
        if not error.status:
            raise RemoteError.unreachable("eLabFTW", error) from None
        retry_after = error.headers.get("retry-after")
        raise RemoteError.answered("eLabFTW", error.status, retry_after) from None
    except urllib3.exceptions.HTTPError as error:
        raise RemoteError.unreachable("eLabFTW", error) from None
    finally:
        client.rest_client.pool_manager.clear()


def _listed(read: Callable[..., Any], experiment: int | None) -> list[dict[str, Any]]:
    reply = read(_EXPERIMENTS, experiment, _preload_content=False, _request_timeout=_TIMEOUTS)
    try:
        return list(map(dict, json.loads(reply.data or b"[]")))
    except (ValueError, TypeError):
        raise RemoteError("The reply is not eLabFTW's. Check the connection's address.") from None


def fetch(connection: Row, request: ImportRequest) -> Iterator[bytes]:
    """Yield the content of an experiment's attachment."""
    if request.experiment is None or request.attachment is None or request.query:
        raise InvalidInputError("From eLabFTW, give experiment and attachment, and no query.")
    with _client(connection) as client:
        api = elab.UploadsApi(client)
        files = _listed(api.read_uploads, request.experiment)
        found = [f["id"] for f in files if request.attachment in (f["id"], f["real_name"])]
        if len(found) != 1:
            closest = suggestion(str(request.attachment), (file["real_name"] for file in files))
            hint = f"Give one of the ids {found}." if found else closest
            raise InvalidInputError(
                f"attachment: the experiment has {len(found)} such files. {hint}"
            )
        options = {"format": "binary", "_preload_content": False, "_request_timeout": _TIMEOUTS}
        yield from api.read_upload(_EXPERIMENTS, request.experiment, found[0], **options).stream()


def _write_within_limit(path: Path, blocks: Iterable[bytes]) -> bool:
    with path.open("wb") as file:
        for block in blocks:
            file.write(block)
            if file.tell() > _LARGEST_UPLOAD:
                return False
    return True


def deliver(connection: Row, destination: Destination, report: Report) -> None:
    """Attach a report's files to an experiment, and add its summary as a comment.

    What is there already is skipped. The summary comes last, so it marks a complete delivery.
    """
    experiment = destination.experiment
    left_out = []
    with _client(connection) as client, tempfile.TemporaryDirectory(prefix="heterocell-") as folder:
        uploads, comments = elab.UploadsApi(client), elab.CommentsApi(client)
        earlier = _listed(comments.read_entity_comments, experiment)
        if any(report.title in each["comment"] for each in earlier):
            return
        present = {file["real_name"] for file in _listed(uploads.read_uploads, experiment)}
        for name, content in report.files().items():
            path = Path(folder, f"{report.job.id}-{name}")
            if path.name in present:
                continue
            if _write_within_limit(path, content()):
                upload = {"file": str(path), "comment": report.title}
                uploads.post_upload(_EXPERIMENTS, experiment, **upload, _request_timeout=_TIMEOUTS)
            else:
                left_out.append(f"{name} is too large to attach. Download it from heterocell.")
            path.unlink()
        text = html.escape("\n".join([report.summary(), *left_out]), quote=False)
        comments.post_entity_comments(
            _EXPERIMENTS, experiment, body={"comment": text}, _request_timeout=_TIMEOUTS
        )
