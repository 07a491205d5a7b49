"""The service under many small jobs, on both backends, and a large job on more workers."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from heterocell import Client, HeterocellError

from backends import Service, caspase, each_backend
from harness import Comparison, Figure, timed

JOBS, CLIENTS, LARGE = 1000, 50, 2_000_000


def _warm(client: Client) -> None:
    for _ in range(4):
        client.run(caspase(50_000))
    # Until each worker has loaded the other kinds of job too.
    time.sleep(3)


def _crowd(service: Service, backend: str) -> Iterator[Figure]:
    def work(client: Client, first: int) -> list[float]:
        seconds = []
        for seed in range(first, JOBS, CLIENTS):
            try:
                took, result = timed(lambda seed=seed: client.run(caspase(10, seed=seed)))
            except HeterocellError:
                continue
            seconds += [took] * ((result.seed, result.cells) == (seed, 10))
        return seconds

    _warm(service.admin)
    alone = []
    for _ in range(9):
        # Long enough for the workers to go back to the broker.
        time.sleep(0.5)
        alone.append(timed(lambda: service.admin.run(caspase(10)))[0])
    yield Figure(f"A job of 10 cells on an idle service, {backend}", f"{np.median(alone):.3f} s")
    key = service.admin.create_key("crowd").secret
    clients = [Client(service.url, key, retries=0) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        took, parts = timed(lambda: list(pool.map(work, clients, range(CLIENTS))))
    seconds = np.concatenate(parts)
    stored = Counter(job.status for job in clients[0].jobs())
    yield Figure(
        f"{JOBS:,} small jobs from {CLIENTS} clients, {backend}",
        f"{JOBS - len(seconds)} errors, {JOBS - stored['succeeded']} lost; "
        f"{JOBS / took:.0f} jobs/s; "
        f"latency {np.median(seconds):.2f} s, 99% within {np.quantile(seconds, 0.99):.2f} s",
        len(seconds) == JOBS and stored == {"succeeded": JOBS},
    )


def compare(client: Client) -> Iterator[Comparison | Figure]:
    for backend, service in each_backend():
        yield from _crowd(service, backend)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        clients = [stack.enter_context(Service(Path(folder, str(n)), n)).admin for n in (2, 1)]
        for each in clients:
            _warm(each)
        # In turns, so that a slow spell of the machine falls on both.
        runs = [[timed(partial(each.run, caspase(LARGE))) for each in clients] for _ in range(3)]
    two, one = (float(np.median([pair[i][0] for pair in runs])) for i in (0, 1))
    on_two, on_one = (result for _, result in runs[0])
    same = on_two.summary == on_one.summary
    yield Comparison(
        f"{LARGE:,} caspase cells on 2 workers",
        two,
        "1 worker",
        one,
        1.8,
        same,
        "the same result" if same else "another result",
    )
