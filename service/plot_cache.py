"""The datasets that were drawn last stay in memory, so that a brush reads nothing again."""

import threading
from collections import OrderedDict
from collections.abc import AsyncIterator

from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.schemas.problems import ConflictError
from heterocell.workers.inputs import StoredInputs

_MOST_BYTES, _MOST_DATASETS = 512 * 2**20, 16
# A complete dataset never changes, and its id is never used again.
_recent: OrderedDict[str, PlottedCells] = OrderedDict()
_lock = threading.Lock()


def plotted_cells(inputs: StoredInputs, dataset: str) -> PlottedCells:
    """Return a dataset's cells for drawing, from the cache if they are there."""
    row = inputs.dataset(dataset)
    if row.n_rows is None:
        raise ConflictError(f"The dataset has no rows: job {row.job!r} has not succeeded.")
    cells = _recent.get(row.id) or PlottedCells(
        inputs.columns(row.id), row.n_rows, lambda names: inputs.frame(row.id, names)
    )
    with _lock:
        _recent[row.id] = cells
        _recent.move_to_end(row.id)
    return cells


async def trim_cache() -> AsyncIterator[None]:
    """Evict the oldest datasets when a call that draws has ended, and so has read its columns."""
    try:
        yield
    finally:
        with _lock:
            while len(_recent) > _MOST_DATASETS or (
                sum(each.bytes_held for each in _recent.values()) > _MOST_BYTES
            ):
                _recent.popitem(last=False)
