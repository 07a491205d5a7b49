from heterocell.cli import app

app(prog_name="heterocell")
