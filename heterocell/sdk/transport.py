"""HTTP calls with timeouts and safe retries."""

import os
import secrets
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from heterocell.loading import hidden
from heterocell.sdk.discovery import local_service
from heterocell.sdk.errors import RequestError, UnreachableError

# httpx would load its own command too, with click and rich.
with hidden("httpx._main"):
    import httpx

if TYPE_CHECKING:
    from heterocell.schemas.problems import Problem

TIMEOUT_SECONDS = 300
_TRANSIENT = (429, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class Transport:
    """The HTTP connection to one service, which retries transient failures with backoff."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = 0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.getenv("HETEROCELL_URL")
        key = api_key or os.getenv("HETEROCELL_API_KEY")
        local_url, local_key = (None, None) if url and key else local_service()
        if not (url := url or local_url):
            raise UnreachableError(
                "No service is known. Run `heterocell serve`, or set HETEROCELL_URL."
            )
        self.url = url.rstrip("/")
        self.timeout = timeout
        self._retries = retries
        # The local key goes to the local service only.
        is_local = self.url.replace("//localhost", "//127.0.0.1") == local_url
        key = key or (local_key if is_local else None)
        address = httpx.URL(self.url)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            transport=transport,
            trust_env=not _is_loopback(address.host),
            # Loading certificates is slow. Plain HTTP gets a context that trusts none.
            verify=address.scheme != "http" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        content: bytes | IO[bytes] | None = None,
        stream: bool = False,
        **query: Any,
    ) -> httpx.Response:
        """Return the reply to a call, or raise `RequestError` or `UnreachableError`.

        Every try of a POST carries the same Idempotency-Key, so none makes a second copy.
        """
        headers = {"Idempotency-Key": secrets.token_hex(16)} if method == "POST" else {}
        params = {name: value for name, value in query.items() if value is not None}
        for pause in self._pauses():
            if content is not None and not isinstance(content, bytes):
                content.seek(0)
            try:
                request = self._http.build_request(
                    method, path, content=content, params=params, headers=headers
                )
                reply = self._http.send(request, stream=stream)
                if reply.is_success:
                    return reply
                reply.read()
                if reply.status_code not in _TRANSIENT or pause is None or _is_relayed(reply):
                    raise RequestError(_problem_in(reply))
            except httpx.TransportError as error:
                if pause is None or isinstance(error, httpx.UnsupportedProtocol):
                    raise UnreachableError(f"No service answers at {self.url}: {error}") from None
            time.sleep(pause)
        raise AssertionError

    def save(self, path: str, file: Path, **query: Any) -> None:
        """Download to a file, which appears only once it is complete."""
        partial = file.with_name(f"{file.name}.partial")
        # A missing folder is then named as the user typed it.
        file.parent.stat()
        try:
            with (
                partial.open("wb") as sink,
                closing(self.call("GET", path, stream=True, **query)) as reply,
            ):
                sink.writelines(reply.iter_bytes())
            partial.replace(file)
        except httpx.TransportError as error:
            raise UnreachableError(f"The download broke off: {error}") from None
        finally:
            partial.unlink(missing_ok=True)

    def _pauses(self) -> Iterator[float | None]:
        yield from (min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) for tries in range(self._retries))
        yield None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_relayed(reply: httpx.Response) -> bool:
    """Tell whether a 502 is the service's report of a LIMS's refusal, and not a proxy's."""
    return reply.status_code == 502 and "problem" in reply.headers.get("content-type", "")


def _problem_in(reply: httpx.Response) -> "Problem":
    # Imported here, so that the command builds this model only for a refusal.
    from pydantic import ValidationError

    from heterocell.schemas.problems import Problem

    try:
        return Problem.model_validate_json(reply.content)
    except ValidationError:
        detail = f"{reply.url} answered {reply.status_code}. Is it a heterocell service?"
        return Problem(title=reply.reason_phrase, status=reply.status_code, detail=detail)
