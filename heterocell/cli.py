"""The `heterocell` command. Each command loads what it needs, so that help comes at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from heterocell.store.settings import Settings

app = typer.Typer(
    help="Which subpopulations a clone has, and what causes them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
keys = typer.Typer(
    help="Make, list and revoke API keys. Needs the admin key.", no_args_is_help=True
)
app.add_typer(keys, name="keys")

DataDir = Annotated[
    Path | None, typer.Option(help="Where the SQLite files and the admin key are kept.")
]
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _plain_errors() -> Iterator[None]:
    from pydantic import ValidationError

    from heterocell.errors import HeterocellError
    from heterocell.schemas.problems import RefusalError

    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        typer.echo(f"HETEROCELL_{str(fault['loc'][0]).upper()}: {fault['msg']}.", err=True)
        raise typer.Exit(2) from None
    except (HeterocellError, RefusalError, OSError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from None


def _settings(data_dir: Path | None) -> "Settings":
    from heterocell.store.settings import Settings

    return Settings(data_dir=data_dir) if data_dir else Settings()


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=0, help="Local worker processes.")] = _CORES,
) -> None:
    """Migrate, serve the API, and supervise local workers."""
    from heterocell.service import commands

    with _plain_errors():
        commands.serve(_settings(data_dir), host, port, workers)


@app.command()
def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Worker processes.")] = _CORES,
    data_dir: DataDir = None,
) -> None:
    """Join a cluster, or a local service's data folder."""
    from heterocell.service import commands

    with _plain_errors():
        commands.work(_settings(data_dir), concurrency)


@app.command()
def worker_health(data_dir: DataDir = None) -> None:
    """Exit with 0 if a worker on this host is alive."""
    from heterocell.service import commands

    with _plain_errors():
        commands.check_workers(_settings(data_dir))


@app.command()
def migrate(data_dir: DataDir = None) -> None:
    """Bring the database up to date, and do nothing else."""
    from heterocell.service import commands

    with _plain_errors():
        commands.open_database(_settings(data_dir))


@app.command()
def backup(file: Path, data_dir: DataDir = None) -> None:
    """Copy the SQLite database to a new file, also while the service runs."""
    from heterocell.service import commands

    with _plain_errors():
        commands.back_up(_settings(data_dir), file)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the plots go.")] = Path("heterocell-plots"),
) -> None:
    """Run the caspase study on a temporary service, print the results, and write the plots."""
    from heterocell.demo import run_demo

    with _plain_errors():
        run_demo(out)


@keys.command("create")
def create_key(
    project: str, name: str | None = None, access: Literal["read", "write"] = "write"
) -> None:
    """Print a new key of a project. It is shown this once."""
    from heterocell import Client

    with _plain_errors(), Client() as client:
        typer.echo(client.create_key(project, name, access).secret)


@keys.command("list")
def list_keys(project: str | None = None) -> None:
    """Print each key's id, project, access and name."""
    from heterocell import Client

    with _plain_errors(), Client() as client:
        for key in client.keys(project):
            typer.echo("\t".join([key.id, key.project, key.access, ascii(key.name or "")]))


@keys.command("revoke")
def revoke_key(id: str) -> None:
    """Revoke a key by its id."""
    from heterocell import Client

    with _plain_errors(), Client() as client:
        if not id.startswith("key_"):
            raise typer.BadParameter("Give the id that `heterocell keys list` shows.")
        client.delete(id)
