"""The commands that run a service. They import it late, so that help comes at once."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heterocell.cli.console import plain_errors
from heterocell.loading import loading_code

if TYPE_CHECKING:
    from heterocell.store.settings import Settings

app = typer.Typer()
DataDir = Annotated[Path | None, typer.Option(help="Where the SQLite files and the keys are kept.")]
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _settings(data_dir: Path | None) -> "Settings":
    from pydantic import ValidationError

    from heterocell.schemas.problems import RefusalError
    from heterocell.store.settings import Settings

    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise RefusalError(f"HETEROCELL_{str(fault['loc'][0]).upper()}: {fault['msg']}.") from None


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=0, help="Local worker processes.")] = _CORES,
) -> None:
    """Migrate, serve the API, and supervise local workers."""
    with loading_code():
        from heterocell.service import commands

    with plain_errors():
        commands.serve(_settings(data_dir), host, port, workers)


@app.command()
def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Worker processes.")] = _CORES,
    data_dir: DataDir = None,
) -> None:
    """Join a cluster, or a local service's data folder."""
    from heterocell.service import commands

    with plain_errors():
        commands.work(_settings(data_dir), concurrency)


@app.command()
def worker_health(data_dir: DataDir = None) -> None:
    """Exit with 0 if a worker on this host is alive."""
    from heterocell.service import commands

    with plain_errors():
        commands.check_workers(_settings(data_dir))


@app.command()
def migrate(data_dir: DataDir = None) -> None:
    """Bring the database up to date, and do nothing else."""
    from heterocell.service import commands

    with plain_errors():
        commands.open_database(_settings(data_dir))


@app.command("compile")
def compile_ahead() -> None:
    """Compile for this processor now, so that no first job has to wait for it."""
    from heterocell.workers.precompiling import compile_all

    with plain_errors():
        compile_all()


@app.command()
def backup(file: Path, data_dir: DataDir = None) -> None:
    """Copy the SQLite database to a new file, also while the service runs."""
    from heterocell.service import commands

    with plain_errors():
        commands.back_up(_settings(data_dir), file)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the plots go.")] = Path("heterocell-plots"),
) -> None:
    """Run the caspase study on a temporary service, print the results, and write the plots."""
    from heterocell.demo import run_demo

    with plain_errors():
        run_demo(out)
