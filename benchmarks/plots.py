"""Parallel coordinates against matplotlib's LineCollection, and a brush against its time limit."""

import io
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from heterocell import Client
from heterocell.demo import SIMULATION
from heterocell.engine.plots.parallel.density import line_density
from heterocell.schemas.jobs import Job

from harness import Comparison, timed

AXES = list(SIMULATION["vary"])
BRUSH_SECONDS = {100_000: 0.1, 1_000_000: 0.3}


def simulated(client: Client, cells: int, seed: int = 1) -> Job:
    return client.wait(client.submit({**SIMULATION, "cells": cells, "seed": seed}))


def line_collection(heights: np.ndarray, died: np.ndarray, size: tuple[int, int]) -> bytes:
    """Blended as in the paper, with lines one pixel wide."""
    figure = Figure(np.divide(size, 200), dpi=200)
    axes = figure.add_subplot(xlim=(0, len(AXES) - 1), ylim=(0, 1))
    lines = np.stack(np.broadcast_arrays(np.arange(len(AXES)), heights), axis=-1)
    colours = np.where(died[:, None], [0.84, 0.37, 0, 0.03], [0, 0.45, 0.7, 0.03])
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.36), autolim=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 1})
    return buffer.getvalue()


def misplaced(heights: np.ndarray) -> float:
    """The largest error in the share of lines below a pixel, against the lines themselves."""
    columns = [(each * 65535).astype(np.uint16) for each in heights.T]
    everyone, one = np.arange(len(heights), dtype=np.uint32), np.ones((1, 1), dtype=np.float32)
    density = line_density(columns, np.zeros(len(heights), np.uint8), one, everyone, (1180, 520))[0]
    errors = []
    for x in range(0, len(density), 13):
        pair, part = divmod((x + 0.5) / len(density) * (len(AXES) - 1), 1)
        exact = heights[:, int(pair) : int(pair) + 2] @ [1 - part, part]
        errors.append(np.abs(np.cumsum(np.histogram(exact, 520, (0, 1))[0] - density[x])).max())
    return max(errors) / len(heights)


def picture(client: Client) -> Comparison:
    """Each of our pictures is of a job that was not drawn before, so it reads its cells too."""
    warm, *jobs = (simulated(client, 100_000, seed) for seed in range(6))
    client.plot(warm, "parallel-died").content()
    ours, image = timed(lambda: client.plot(jobs.pop(), "parallel-died").content(), len(jobs))
    table = client.table(warm)
    logs = np.log(table[AXES].to_numpy(float))
    heights = (logs - logs.min(axis=0)) / np.ptp(logs, axis=0)
    size = Image.open(io.BytesIO(image)).size
    peer, _ = timed(partial(line_collection, heights, table["died"].to_numpy(bool), size))
    error = misplaced(heights)
    return Comparison(
        "parallel coordinates of 100,000 cells, as a finished PNG",
        ours,
        "matplotlib LineCollection",
        peer,
        target=20,
        accurate=error < 0.002,
        accuracy=f"the share of lines below any pixel is off by at most {error:.2%}",
    )


def brush(client: Client, job: Job, cells: int, busy: bool) -> Comparison:
    """A wide brush on two axes, at a new place each time."""
    table, lows = client.table(job, ["km8", "km10"]), list(range(200, 305, 5))
    client.density(job)
    load = client.submit({**SIMULATION, "cells": 20_000_000}) if busy else None
    while load and client.job(load).progress == 0:
        time.sleep(0.1)
    seconds, density = timed(
        lambda: client.density(job, {"km8": {"min": lows.pop()}, "km10": {"max": 150}}), len(lows)
    )
    stayed_busy = not load or client.cancel(load).status == "cancelled"
    wanted = int(((table["km8"] >= 200) & (table["km10"] <= 150)).sum())
    return Comparison(
        f"a brush on {cells:,} cells" + ", all workers busy" * busy,
        seconds,
        "the time allowed",
        BRUSH_SECONDS[cells],
        target=1,
        accurate=stayed_busy and density.brushed == wanted,
        accuracy=f"{density.brushed:,} cells brushed, and {wanted:,} in the table",
    )


def compare(client: Client) -> Iterator[Comparison]:
    yield picture(client)
    jobs = {cells: simulated(client, cells) for cells in BRUSH_SECONDS}
    for busy in (False, True):
        for cells, job in jobs.items():
            yield brush(client, job, cells, busy)
