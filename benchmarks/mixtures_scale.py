"""How a fit grows with its conditions, and the memory that 10,000,000 cells take."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import heterocell
from heterocell import Client

from harness import CORES, Figure, descendants, timed

_CELLS, _MOST_BYTES = 10_000_000, 2e9
_CELLS_IN_CONDITION = 200
_COMMON = {"kind": "mixture", "observe": {"value": "x"}, "family": "lognormal", "seed": 1}


def compare(client: Client) -> Iterator[Figure]:
    (few, _), (many, error) = (_conditions(client, count) for count in (50, 500))
    text = f"{many:.2f} s, {many / few:.1f} times the {few:.2f} s of 50 (target: about 10)"
    yield Figure("500 conditions, 1,502 parameters", text, many < 12 * few and error < 0.01)
    if Path("/proc/self/smaps_rollup").exists():
        yield _memory()


def _values(random: np.random.Generator, weight: np.ndarray, mu: np.ndarray | float) -> np.ndarray:
    slow = random.random(len(weight)) < weight
    return random.lognormal(np.where(slow, 6, mu), np.where(slow, 0.4, 0.3))


def _conditions(client: Client, count: int) -> tuple[float, float]:
    random, well = np.random.default_rng(count), np.repeat(np.arange(count), _CELLS_IN_CONDITION)
    x = _values(
        random, random.uniform(0.2, 0.8, count)[well], random.uniform(3.5, 4.8, count)[well]
    )
    request = _COMMON | {
        "dataset": client.upload_dataset(pd.DataFrame({"x": x, "well": well})).id,
        "condition": "well",
        "components": [{"name": "slow", "mu": "mu", "sigma": "sigma"}, {"name": "fast"}],
        "parameters": {"mu": {}, "sigma": {}},
    }
    client.run(request)
    seconds, result = timed(lambda: client.run(request), repeats=3)
    return seconds, abs(result.parameters["mu"].estimate - 6)


def _bytes_in_use(processes: list[Path]) -> int:
    """Pages that processes share are counted once."""
    lines = (
        line for each in processes for line in (each / "smaps_rollup").read_text().splitlines()
    )
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def _memory() -> Figure:
    """In a service of its own, which has not seen the upload."""
    others, peaks, done = descendants(), [], threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        with heterocell.local(Path(folder), workers=0, progress=False) as client:
            x = _values(np.random.default_rng(0), np.full(_CELLS, 0.4), 4.5)
            request = _COMMON | {"dataset": client.upload_dataset(pd.DataFrame({"x": x})).id}
        with heterocell.local(Path(folder), workers=CORES, progress=False) as client:
            client.run(request | {"where": "x < 40", "components": 1})
            service = [Path("/proc", str(each.pid)) for each in descendants() - others]

            def watch() -> None:
                while not done.wait(0.02):
                    peaks.append(_bytes_in_use(service))

            watcher = threading.Thread(target=watch)
            watcher.start()
            seconds, result = timed(lambda: client.run(request | {"components": 2}))
            done.set()
            watcher.join()
    right = abs(result.parameters["c2.weight"].estimate - 0.4) < 1e-3 and max(peaks) < _MOST_BYTES
    before, most = peaks[0] / 1e9, max(peaks) / 1e9
    text = f"{seconds:.1f} s; the whole service goes from {before:.2f} to {most:.2f} GB (limit 2)"
    return Figure("Two log-normals, 10,000,000 cells", text, right)
