"""What the SDK raises.

HeterocellError
├── RequestError      the service refused a call
├── JobError          a job failed or was cancelled
├── WaitTimeoutError  a job is still going
└── UnreachableError  no service answered
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heterocell.schemas.jobs import Job
    from heterocell.schemas.problems import Problem


class HeterocellError(Exception):
    """The base of the SDK's errors."""


class RequestError(HeterocellError):
    """The service refused a call, with an HTTP `status` and a `detail`."""

    def __init__(self, problem: "Problem") -> None:
        super().__init__(problem.detail)
        self.status, self.detail = problem.status, problem.detail


class JobError(HeterocellError):
    """A job failed or was cancelled."""

    def __init__(self, job: "Job") -> None:
        self.job = job
        self.detail = job.error.detail if job.error else "It was cancelled."
        super().__init__(f"Job {job.id} has no result. {self.detail}")


class WaitTimeoutError(HeterocellError, TimeoutError):
    """The time to wait is over, and the job is still queued or running."""

    def __init__(self, job: "Job") -> None:
        super().__init__(f"Job {job.id} is still {job.status}. Wait again, or cancel it.")
        self.job = job


class UnreachableError(HeterocellError, ConnectionError):
    """No service answered."""
