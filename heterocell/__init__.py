"""Which subpopulations a clone has, and what causes them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heterocell.loading import collector_paused

if TYPE_CHECKING:
    from heterocell.sdk.client import Client
    from heterocell.sdk.embedded import local
    from heterocell.sdk.errors import (
        HeterocellError,
        JobError,
        RequestError,
        UnreachableError,
        WaitTimeoutError,
    )

__all__ = [
    "Client",
    "HeterocellError",
    "JobError",
    "RequestError",
    "UnreachableError",
    "WaitTimeoutError",
    "local",
]
_HOMES = {"Client": "client", "local": "embedded"}


def __getattr__(name: str) -> Any:
    """Import the SDK's names on first use, so that the command and the workers do not load it."""
    if name not in __all__:
        raise AttributeError(f"module 'heterocell' has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(f"heterocell.sdk.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
