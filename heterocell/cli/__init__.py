"""The `heterocell` command. The light client has only the commands that call a service."""

from heterocell.loading import loading_code

with loading_code():
    import typer

    from heterocell.cli import remote, server
    from heterocell.sdk.installation import has_service

app = typer.Typer(
    help="Which subpopulations a clone has, and what causes them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
if has_service():
    app.add_typer(server.app)
app.add_typer(remote.app)
