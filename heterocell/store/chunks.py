"""Who may work on what. A claim holds while the chunk's attempt is still the claimant's own."""

from datetime import timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

import sqlalchemy as sa

from heterocell.schemas.problems import Problem
from heterocell.store import jobs as job_queries
from heterocell.store.tables import chunks, jobs, now, rounds, workers

MAX_LOSSES = 3


class Claim(NamedTuple):
    id: int
    job: str
    step: str
    round: int
    position: int
    share: float
    attempt: int


class LostClaimError(Exception):
    """The job has ended, or the chunk has gone to another worker."""


_CLAIM = [chunks.c[name] for name in Claim._fields]
_NEXT = (
    sa.select(chunks.c.id)
    .where(chunks.c.state == "ready")
    .order_by(chunks.c.priority, chunks.c.id)
    .limit(1)
)
_TAKE = (
    chunks.update()
    .where(chunks.c.id == _NEXT.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
    .values(state="running", attempt=chunks.c.attempt + 1)
    .returning(*_CLAIM)
)


def _lease(worker: str, seconds: float) -> dict[str, Any]:
    return {"worker": worker, "lease_until": now() + timedelta(seconds=seconds)}


def _held(claim: Claim) -> sa.ColumnElement[bool]:
    own = (chunks.c.id == claim.id) & (chunks.c.attempt == claim.attempt)
    return own & (chunks.c.state == "running")


def any_ready(connection: sa.Connection) -> bool:
    return connection.scalar(_NEXT) is not None


def claim_next(connection: sa.Connection, worker: str, seconds: float) -> Claim | None:
    row = connection.execute(_TAKE, _lease(worker, seconds)).first()
    return Claim(*row) if row else None


def is_held(connection: sa.Connection, claim: Claim) -> bool:
    return connection.scalar(sa.select(chunks.c.id).where(_held(claim))) is not None


def renew(connection: sa.Connection, claim: Claim, worker: str, seconds: float) -> None:
    connection.execute(chunks.update().where(_held(claim)).values(_lease(worker, seconds)))


def release(connection: sa.Connection, claim: Claim) -> None:
    connection.execute(chunks.update().where(_held(claim)).values(state="ready"))


def fail(connection: sa.Connection, claim: Claim, error: Problem) -> None:
    settle(connection, claim._replace(share=0))
    job_queries.end(connection, claim.job, "failed", error)


def mark_started(connection: sa.Connection, job: str) -> None:
    queued = jobs.update().where(jobs.c.id == job, jobs.c.status == "queued")
    connection.execute(queued.values(status="running", started_at=now()))


def settle(connection: sa.Connection, claim: Claim, output: bytes | None = None) -> None:
    """Begins every transaction that stores a chunk's work. The job's row stays locked."""
    progress = jobs.c.progress + claim.share
    capped = sa.case((progress < 0.99, progress), else_=0.99)
    connection.execute(jobs.update().where(jobs.c.id == claim.job).values(progress=capped))
    done = chunks.update().where(_held(claim)).values(state="done", output=output)
    if not connection.execute(done).rowcount:
        raise LostClaimError


def claim_merge(
    connection: sa.Connection, last: Claim, worker: str, seconds: float
) -> Claim | None:
    """The worker that settles a round's last chunk goes on to merge it."""
    open_chunks = chunks.c.job == last.job, chunks.c.state.in_(("ready", "running"))
    if connection.scalar(sa.select(chunks.c.id).where(*open_chunks).limit(1)) is not None:
        return None
    merge = {"job": last.job, "step": "merge", "round": last.round, "position": 0, "priority": 0}
    merge |= {"state": "running", "attempt": 1, **_lease(worker, seconds)}
    return Claim(*connection.execute(chunks.insert().returning(*_CLAIM), merge).one())


def open_round(
    connection: sa.Connection,
    job: str,
    number: int,
    size: int,
    progress: float,
    plan: str,
    shared: bytes | None,
) -> None:
    """Replaces the round before. Jobs take turns, so a small one does not wait for a large one."""
    connection.execute(chunks.delete().where(chunks.c.job == job))
    connection.execute(rounds.delete().where(rounds.c.job == job))
    connection.execute(
        rounds.insert(), {"job": job, "number": number, "plan": plan, "shared": shared}
    )
    so_far = connection.scalar(sa.select(jobs.c.progress).where(jobs.c.id == job)) or 0
    share, turn = max(progress - so_far, 0) / size, job_queries.present_turn(connection)
    common = {"job": job, "step": "run", "round": number, "share": share, "state": "ready"}
    rows = [common | {"position": i, "priority": turn + i} for i in range(size)]
    connection.execute(chunks.insert(), rows)


def idle_workers_wanted(connection: sa.Connection) -> int:
    """How many workers to wake: as many as are idle, if there is that much to do."""
    states = sa.select(chunks.c.state, sa.func.count()).group_by(chunks.c.state)
    counts = dict(connection.execute(states.where(chunks.c.state.in_(("ready", "running")))).all())
    if "ready" not in counts:
        return 0
    return min(counts["ready"], max(live_workers(connection) - counts.get("running", 0), 0))


def live_workers(connection: sa.Connection, prefix: str = "") -> int:
    alive = workers.c.alive_until > now(), workers.c.id.startswith(prefix, autoescape=True)
    return connection.scalar(sa.select(sa.func.count()).where(*alive)) or 0


def announce_worker(connection: sa.Connection, worker: str, seconds: float) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker))
    connection.execute(
        workers.insert(), {"id": worker, "alive_until": now() + timedelta(seconds=seconds)}
    )


def dismiss_workers(connection: sa.Connection, prefix: str) -> None:
    """These were stopped on purpose, so their chunks are free at once and not to blame."""
    own = chunks.c.state == "running", chunks.c.worker.startswith(prefix, autoescape=True)
    connection.execute(chunks.update().where(*own).values(state="ready"))
    connection.execute(workers.delete().where(workers.c.id.startswith(prefix, autoescape=True)))


def expired(connection: sa.Connection) -> list[Claim]:
    query = sa.select(*_CLAIM).where(chunks.c.state == "running", chunks.c.lease_until < now())
    return [Claim(*row) for row in connection.execute(query)]


def take_back(connection: sa.Connection, claim: Claim) -> None:
    """Give an expired chunk to another worker, unless it keeps killing them."""
    connection.execute(sa.select(jobs.c.id).where(jobs.c.id == claim.job).with_for_update())
    lost = chunks.update().where(_held(claim), chunks.c.lease_until < now())
    again = lost.values(state="ready", losses=chunks.c.losses + 1).returning(chunks.c.losses)
    if (connection.scalar(again) or 0) >= MAX_LOSSES:
        detail = (
            f"A part of this job ended its worker {MAX_LOSSES} times, by a crash or for lack of "
            "memory. Make the job smaller, or see the worker's log."
        )
        job_queries.end(
            connection, claim.job, "failed", Problem.of(HTTPStatus.INTERNAL_SERVER_ERROR, detail)
        )
