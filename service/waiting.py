"""Long polling. One query serves all waiting calls, and young jobs are looked at more often."""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from heterocell.schemas.jobs import UNFINISHED
from heterocell.store.database import Database
from heterocell.store.tables import jobs

# A poll adds at most this share to the time that a job has taken, within these bounds.
_DELAY_SHARE, _SHORTEST, _LONGEST = 0.03, 0.004, 0.1


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        # By event: its job, and when the wait began.
        self._waits: dict[asyncio.Event, tuple[str, float]] = {}
        self._task: asyncio.Task[None] | None = None

    async def until_ended(self, job: str, seconds: float) -> None:
        ended = asyncio.Event()
        self._waits[ended] = job, time.monotonic()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waits[ended]

    async def _poll(self) -> None:
        while self._waits:
            youngest = time.monotonic() - max(began for _, began in self._waits.values())
            await asyncio.sleep(min(max(_DELAY_SHARE * youngest, _SHORTEST), _LONGEST))
            asked = {event: job for event, (job, _) in self._waits.items()}
            with suppress(SQLAlchemyError):
                going = await asyncio.to_thread(self._unfinished, set(asked.values()))
                for event, job in asked.items():
                    if job not in going:
                        event.set()

    def _unfinished(self, ids: set[str]) -> set[str]:
        with self._database.read() as connection:
            rows = connection.execute(sa.select(jobs.c.id, jobs.c.status).where(jobs.c.id.in_(ids)))
            return {job for job, status in rows if status in UNFINISHED}
