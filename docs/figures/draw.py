"""Draw the guides' figures again by running their snippets: python docs/figures/draw.py."""

import contextlib
import re
import runpy
import tempfile
from pathlib import Path

from PIL import Image

import heterocell

FIGURES = Path(__file__).resolve().parent


def run_guide(page, client):
    """Run a page's Python snippets in the current folder, and return the names that they set."""
    snippets = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    Path("snippets.py").write_text("\n".join(snippets))
    return runpy.run_path("snippets.py", {"client": client})


if __name__ == "__main__":
    with (
        heterocell.local() as client,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        for page in sorted(FIGURES.parent.glob("guide-*.md")):
            run_guide(page, client)
        for figure in Path().glob("*.png"):
            # A palette makes the files a third of the size.
            Image.open(figure).convert("RGB").quantize().save(FIGURES / figure.name, optimize=True)
