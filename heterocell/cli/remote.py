"""The commands that call a service.

Imports would take most of a call's time. So these work on plain JSON, and import httpx late.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from heterocell.cli.console import plain_errors
from heterocell.loading import hidden, loading_code
from heterocell.sdk.display import as_text, printable
from heterocell.sdk.summary import summary_text

if TYPE_CHECKING:
    from heterocell.sdk.json_calls import Json, JsonCalls

app = typer.Typer()
keys = typer.Typer(
    help="Make, list and revoke API keys. Needs the admin key.", no_args_is_help=True
)
app.add_typer(keys, name="keys")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Metadata = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Repeat it for more.")
]
Timeout = Annotated[float | None, typer.Option(min=0, help="Seconds to wait at most.")]
_PANEL = "With a running service"
_MODEL_SUFFIXES = (".xml", ".sbml", ".ant")
_LISTED = {
    "jobs": ("id", "kind", "status", "progress", "created_at"),
    "datasets": ("id", "name", "n_rows", "created_at"),
    "models": ("id", "name", "created_at"),
    "deliveries": ("id", "job", "connection", "status"),
    "keys": ("id", "project", "access", "name"),
}
# By filter: the lists that take it.
_FILTERED = {"status": ("jobs", "deliveries"), "metadata": ("jobs", "datasets")}


@contextmanager
def _client() -> Iterator["JsonCalls"]:
    # httpx would load those two, which only async code needs.
    with loading_code(), hidden("anyio", "trio"):
        from heterocell.sdk.json_calls import JsonCalls
        from heterocell.sdk.transport import Transport

        with plain_errors():
            transport = Transport(retries=4)
    with plain_errors(), closing(transport):
        yield JsonCalls(transport)


def _pairs(given: list[str] | None, form: str = "metadata as NAME=VALUE") -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise typer.BadParameter(f"Give {form}.")
    return dict(each.split("=", 1) for each in given or ())


def _print_result(job: "Json", content: bytes, as_json: bool) -> None:
    fields = json.loads(content)
    if as_json:
        typer.echo(json.dumps({"job": job["id"], **fields}))
        return
    typer.echo(f"job: {job['id']}\n{summary_text(fields)}")
    for warning in fields["warnings"]:
        typer.echo(f"Warning: {printable(warning['message'])}", err=True)


def _print_field(item: "Json", field: str, as_json: bool) -> None:
    typer.echo(json.dumps(item) if as_json else item[field])


@app.command(rich_help_panel=_PANEL)
def upload(
    file: Annotated[Path, typer.Argument(help="A file, or a folder of FCS files.")],
    model: Annotated[
        bool, typer.Option("--model", help="It is a model, whatever its name.")
    ] = False,
    sheet: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    header_line: Annotated[int | None, typer.Option(help="The line of the names.")] = None,
    compensate: Annotated[
        bool | None, typer.Option(help="Apply the FCS matrix; by default for a folder only.")
    ] = None,
    spillover: Annotated[str | None, typer.Option(help="A table with your own matrix.")] = None,
    plate_map: Annotated[str | None, typer.Option(help="A table of the tubes or wells.")] = None,
    data_set: Annotated[int | None, typer.Option(help="Of an FCS file with several.")] = None,
    layer: Annotated[str | None, typer.Option(help="Of an .h5ad file, in place of X.")] = None,
    genes: Annotated[
        list[str] | None, typer.Option(help="A gene of an .h5ad file. Repeat it for more.")
    ] = None,
    names_to: Annotated[str | None, typer.Option(help="For a wide sheet.")] = None,
    values_to: Annotated[str | None, typer.Option(help="For a wide sheet.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column of a wide sheet that stays.")
    ] = None,
    metadata: Metadata = None,
    as_json: AsJson = False,
) -> None:
    """Upload a table, a folder of tubes, or a model (.xml, .sbml, .ant), and print its id."""
    options: dict[str, Any] = {"sheet": sheet, "decimal": decimal, "compensate": compensate}
    options |= {"names_to": names_to, "values_to": values_to, "keep": keep}
    options |= {"spillover": spillover, "plate_map": plate_map, "data_set": data_set}
    options |= {"header_line": header_line, "layer": layer, "genes": genes}
    options["metadata"] = _pairs(metadata)
    with _client() as client:
        if model or file.suffix.lower() in _MODEL_SUFFIXES:
            _print_field(client.upload_model(file), "id", as_json)
            return
        dataset = client.upload_dataset(file, **options)
        _print_field(dataset, "id", as_json)
        for note in dataset["reading"]["notes"] if dataset["reading"] and not as_json else ():
            typer.echo(f"Note: {printable(note)}", err=True)


@app.command(rich_help_panel=_PANEL)
def submit(
    file: Annotated[
        Path, typer.Argument(help="A request in YAML or JSON, or - for standard input.")
    ],
    wait: Annotated[bool, typer.Option(help="Follow the job, and print its result.")] = True,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Run a job. Files that the request names, relative to it, are uploaded."""
    with _client() as client:
        content = sys.stdin.buffer.read() if file == Path("-") else file.read_bytes()
        request = client.with_uploads(_request_in(content), file.parent)
        if wait:
            _print_result(*client.run(request, timeout), as_json)
        else:
            _print_field(client.submit(request), "id", as_json)


def _request_in(content: bytes) -> dict[str, Any]:
    """Parse a request as YAML 1.2, which includes JSON: 1e-5 is a number, and `no` is text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        request = YAML(typ="safe", pure=True).load(content)
    except (YAMLError, ValueError) as error:
        raise typer.BadParameter(
            f"The request is neither YAML nor JSON: {printable(str(error))}"
        ) from None
    if not isinstance(request, dict):
        raise typer.BadParameter("The request must be a mapping, with its kind and its fields.")
    return request


@app.command(rich_help_panel=_PANEL)
def result(job: str, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Follow a job to its end, and print its result."""
    with _client() as client:
        _print_result(*client.result(job, timeout), as_json)


def _print_list(collection: str, items: Iterable["Json"], as_json: bool) -> None:
    rows = list(items)
    if as_json:
        typer.echo(json.dumps(rows))
    else:
        typer.echo(as_text(_LISTED[collection], rows))


@app.command("list", rich_help_panel=_PANEL)
def list_stored(
    what: Annotated[Literal["jobs", "datasets", "models", "deliveries"], typer.Argument()] = "jobs",
    status: Annotated[str | None, typer.Option(help="For jobs and deliveries.")] = None,
    metadata: Metadata = None,
    limit: Annotated[int, typer.Option(min=0, help="0 lists all.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List what the project has, newest first."""
    given = {"status": status, "metadata": _pairs(metadata)}
    filters = {name: value for name, value in given.items() if value}
    if any(what not in _FILTERED[name] for name in filters):
        raise typer.BadParameter(f"That filter is not for {what}.")
    with _client() as client:
        _print_list(what, islice(client.items(f"/v1/{what}", **filters), limit or None), as_json)


@app.command(rich_help_panel=_PANEL)
def cancel(job: str, as_json: AsJson = False) -> None:
    """Cancel a job, and print its status."""
    with _client() as client:
        _print_field(client.cancel(job), "status", as_json)


def _of_plot(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="For a plot")


@app.command(rich_help_panel=_PANEL)
def download(
    id: Annotated[str, typer.Argument(help="A dataset or a job.")],
    file: Annotated[
        Path,
        typer.Argument(help="Rows: .csv, .parquet, .xlsx. A plot: .png, .svg, .pdf. A job: .eln."),
    ],
    plot: Annotated[str | None, _of_plot("Which one; by default the file's name.")] = None,
    title: Annotated[str | None, _of_plot("Empty for none.")] = None,
    x_label: Annotated[str | None, _of_plot("Empty for none.")] = None,
    y_label: Annotated[str | None, _of_plot("Empty for none.")] = None,
    x_unit: Annotated[str | None, _of_plot("Written in brackets after the label.")] = None,
    y_unit: Annotated[str | None, _of_plot("Written in brackets after the label.")] = None,
    name: Annotated[list[str] | None, _of_plot("OLD=NEW. Repeat it for more.")] = None,
    order: Annotated[list[str] | None, _of_plot("A condition. Repeat it for the next.")] = None,
    legend: Annotated[Literal["above", "right", "none"] | None, _of_plot("Its place.")] = None,
    legend_title: Annotated[str | None, _of_plot("Empty for none.")] = None,
    width: Annotated[str | None, _of_plot("Such as 85mm, 3.5in, single or double.")] = None,
    height: Annotated[str | None, _of_plot("By default, as much as it needs.")] = None,
    dpi: Annotated[int | None, _of_plot("Dots per inch.")] = None,
    font_size: Annotated[float | None, _of_plot("Of all text, in points.")] = None,
) -> None:
    """Save rows, a plot or a whole job, as the file's name says."""
    options: dict[str, Any] = {"title": title, "x_label": x_label, "y_label": y_label}
    options |= {"x_unit": x_unit, "y_unit": y_unit, "legend": legend, "legend_title": legend_title}
    options |= {"width": width, "height": height, "dpi": dpi, "font_size": font_size}
    options |= {"names": _pairs(name, "--name as OLD=NEW") or None, "order": order}
    suffix = file.suffix.lower()
    is_plot = suffix in (".png", ".svg", ".pdf")
    if not is_plot and suffix not in (".csv", ".parquet", ".xlsx", ".eln"):
        raise typer.BadParameter(
            "The file must end in .csv, .parquet, .xlsx, .png, .svg, .pdf or .eln."
        )
    if not is_plot and any(each is not None for each in (plot, *options.values())):
        raise typer.BadParameter("Those options are for a plot: a .png, .svg or .pdf file.")
    with _client() as client:
        if is_plot:
            client.plot(id, plot or file.stem, **options).save(file)
        else:
            (client.export if suffix == ".eln" else client.download)(id, file)


@app.command(rich_help_panel=_PANEL)
def delete(id: str) -> None:
    """Delete a model, a dataset, or a job with all that it made."""
    with _client() as client:
        client.delete(id)


@keys.command("create")
def create_key(
    project: str,
    name: str | None = None,
    access: Literal["read", "write"] = "write",
    as_json: AsJson = False,
) -> None:
    """Print a new key of a project. It is shown this once."""
    with _client() as client:
        _print_field(client.create_key(project, name, access), "secret", as_json)


@keys.command("list")
def list_keys(project: str | None = None, as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with _client() as client:
        _print_list("keys", client.items("/v1/keys", project=project), as_json)


@keys.command("revoke")
def revoke_key(id: str) -> None:
    """Revoke a key by its id."""
    if not id.startswith("key_"):
        raise typer.BadParameter("Give the id that `heterocell keys list` shows.")
    delete(id)
