"""Uploads and downloads beside pandas on a local file, and the memory of a very large upload."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil

from heterocell import Client

from harness import Comparison, Figure, descendants, timed

ROWS, GIGABYTE = 1_000_000, 10**9


def _cells() -> pl.DataFrame:
    random = np.random.default_rng(1)
    measured = {f"x{i}": random.lognormal(5, 1, ROWS).round(4) for i in range(6)}
    return pl.DataFrame(
        {"strain": random.choice(["wt", "ko"], ROWS), **measured, "seen": random.random(ROWS) < 0.8}
    )


def _peak_memory(done: threading.Event, peaks: dict[int, int]) -> None:
    processes = descendants()
    while not done.wait(0.05):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)


def compare(client: Client) -> Iterator[Comparison | Figure]:
    frame = _cells()
    with tempfile.TemporaryDirectory() as folder:
        file, copy = Path(folder, "cells.csv"), Path(folder, "copy.csv")
        frame.write_csv(file)
        ours, dataset = timed(lambda: client.upload_dataset(file), 3)
        theirs, table = timed(lambda: pd.read_csv(file), 3)
        fetching, back = timed(lambda: client.table(dataset), 3)
        same = np.allclose(back["x0"], table["x0"], rtol=1e-15)
        size = f"{ROWS:,} rows, {file.stat().st_size / 1e6:.0f} MB"
        yield Comparison(
            f"Upload and store a CSV of {size}",
            ours,
            "pandas.read_csv",
            theirs,
            None,
            same,
            "same values",
        )
        yield Comparison(
            "Fetch it as a DataFrame",
            fetching,
            "pandas.read_csv",
            theirs,
            None,
            same,
            "same values",
        )
        ours, theirs = (
            timed(lambda: client.download(dataset, copy))[0],
            timed(lambda: table.to_csv(file, index=False))[0],
        )
        yield Comparison(
            "Download it as CSV",
            ours,
            "pandas.to_csv",
            theirs,
            None,
            pl.read_csv(copy).equals(frame),
            "same values",
        )

        frame.write_csv(file)
        copies = 1
        with file.open("ab") as sink:
            while sink.tell() < GIGABYTE:
                sink.write(frame.write_csv(include_header=False).encode())
                copies += 1
        done, peaks = threading.Event(), {}
        threading.Thread(target=_peak_memory, args=[done, peaks]).start()
        try:
            seconds, dataset = timed(lambda: client.upload_dataset(file))
        finally:
            done.set()
        yield Figure(
            f"Upload a CSV of {file.stat().st_size / GIGABYTE:.2f} GB, with no process past 1 GB",
            f"{seconds:.0f} s; the largest process took {max(peaks.values()) / 1e6:.0f} MB",
            dataset.n_rows == copies * ROWS and max(peaks.values()) < GIGABYTE,
        )
        client.delete(dataset)
