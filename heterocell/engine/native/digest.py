"""A hash of all the source code that a module's compiled functions can depend on."""

import hashlib
import re
from pathlib import Path

# The linter allows no relative import. A pattern is far quicker than parsing at every start.
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*|.*)|import ([\w.]+))", re.MULTILINE)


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
