"""Which idle helpers are kept."""

import asyncio
from contextlib import closing

from heterocell.service.access import Caller
from heterocell.service.commands import open_database
from heterocell.service.helpers import pool
from heterocell.service.helpers.messages import Question
from heterocell.store.settings import Settings


def test_a_large_idle_helper_ends_unless_it_has_lately_drawn_for_the_explorer(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "_LOOK_SECONDS", 0.01)
    settings = Settings(data_dir=tmp_path, database_url=None)
    open_database(settings).engine.dispose()

    async def ignore(message): ...

    async def left_after(path=None):
        if path:
            await helpers.answer(Question(Caller("lab", True, False), "GET", path), b"", ignore)
        # Timers run in order, so the pool has looked by then.
        await asyncio.sleep(0.05)
        return [each._process for each in helpers._idle]

    async def use():
        [first] = await left_after("/v1/jobs")
        assert await left_after("/v1/jobs") == [first]
        # From here on, every helper counts as large.
        monkeypatch.setattr(pool, "_GROWTH_BYTES", -(2**40))
        assert await left_after("/v1/jobs") == []
        first.wait(timeout=30)
        [drawing] = await left_after("/v1/datasets/dataset_1/density")
        assert await left_after("/v1/jobs") == [drawing]
        monkeypatch.setattr(pool, "_DRAWN_SECONDS", 0)
        assert await left_after() == []

    with closing(pool.HelperPool(settings, tmp_path)) as helpers:
        asyncio.run(use())
