"""A hash of all the source code that a module's compiled functions can depend on."""

import hashlib
import re
from functools import cache
from pathlib import Path

import platformdirs

# The linter allows no relative import. A pattern is far quicker than parsing at every start.
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def cache_folder(module: str) -> Path:
    """Return a folder named after the source of a module and of all that it imports.

    numba checks only a function's own file, but its callees and constants may be in others.
    """
    digest = source_digest(module, Path(__file__).parents[3])
    return platformdirs.user_cache_path("heterocell") / digest


def source_digest(module: str, root: Path) -> str:
    """Return a hash of a module and of all that it imports from under `root`, at any depth."""
    sources: dict[Path, str] = {}
    waiting = [module]
    while waiting:
        stem = root.joinpath(*waiting.pop().split("."))
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path not in sources and path.is_file():
                sources[path] = path.read_text(encoding="utf-8")
                for package, names, plain in _IMPORT.findall(sources[path]):
                    if (package or plain).split(".")[0] == module.split(".")[0]:
                        members = [f"{package}.{name}" for name in re.findall(r"\w+", names)]
                        waiting += [package or plain, *members]
    text = "\0".join(f"{path.relative_to(root)}\0{sources[path]}" for path in sorted(sources))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
