"""Readouts: the numbers that sum up one cell's course, whether simulated or measured."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from heterocell.schemas.base import Formula, NumberOrFormula, Request

Time = Annotated[float, Field(ge=0)]
Direction = Literal["up", "down"]
_THRESHOLD = "A number, or a formula of the values that the cell starts with."


def _check_window(start: float, end: float) -> None:
    if start >= end:
        raise ValueError(
            f"from ({start:g}) must be before until ({end:g}). For one time, use the type 'at'."
        )


class Windowed(Request):
    """A readout that looks at the run from `from` to `until`, with both ends included."""

    model_config = ConfigDict(serialize_by_alias=True)

    from_: float | None = Field(
        None,
        alias="from",
        description="The first time to look at. By default the start of the run.",
    )
    until: float | None = Field(
        None, description="The last time to look at. By default the end of the run."
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.from_ is not None and self.until is not None:
            _check_window(self.from_, self.until)
        return self

    @property
    def window(self) -> tuple[float, float]:
        """The first and the last time of a run. Without `until`, the last is infinite."""
        return self.from_ or 0.0, math.inf if self.until is None else self.until


class Crossing(Windowed):
    """Whether (`reaches`) or when (`time_to`) a formula first gets to a threshold."""

    type: Literal["reaches", "time_to"]
    of: Formula = Field(description="A name, or a formula of names.")
    threshold: NumberOrFormula = Field(description=_THRESHOLD)
    direction: Direction = "up"


class Rhythm(Windowed):
    """How often a formula crosses a threshold (`count`), or the mean time between (`period`).

    A formula that starts past the threshold has not crossed it. A period needs two crossings.
    """

    type: Literal["count", "period"]
    of: Formula = Field(description="A name, or a formula of names.")
    threshold: NumberOrFormula | None = Field(
        None, description=f"{_THRESHOLD} By default, midway between the lowest and highest value."
    )
    reset: NumberOrFormula | None = Field(
        None, description="The formula must get back to this level before it can cross again."
    )
    direction: Direction = "up"

    @model_validator(mode="after")
    def _check_reset(self) -> Self:
        if self.reset is not None and self.threshold is None:
            raise ValueError("reset needs a threshold. Give both, or neither.")
        if isinstance(self.reset, float) and isinstance(self.threshold, float):
            side, sign = ("below", 1) if self.direction == "up" else ("above", -1)
            if sign * (self.reset - self.threshold) > 0:
                raise ValueError(f"reset must be {side} the threshold. Swap them.")
        return self


class ValueAt(Request):
    """The value of a formula at one time."""

    type: Literal["at"]
    of: Formula = Field(description="A name, or a formula of names.")
    time: float = Field(description="The time at which the value is read.")


class OverRun(Windowed):
    """A formula's extremes, its integral, its least-squares slope, or its last value."""

    type: Literal["final", "max", "min", "time_of_max", "integral", "slope"]
    of: Formula = Field(description="A name, or a formula of names.")

    @model_validator(mode="after")
    def _check_final(self) -> Self:
        if self.type == "final" and (self.from_, self.until) != (None, None):
            raise ValueError("final takes no from or until. For another time, use the type 'at'.")
        return self


TrackReadout = Annotated[Crossing | Rhythm | ValueAt | OverRun, Field(discriminator="type")]
"""A readout of a measured track, whose times may be below 0."""


def _check_in_run(readout: TrackReadout) -> TrackReadout:
    start, end = window_of(readout, math.inf)
    if min(start, end) < 0:
        raise ValueError(
            f"a run starts at 0, so it has no time {min(start, end):g}. Give 0 or more."
        )
    if isinstance(readout, Windowed):
        _check_window(start, end)
    return readout


Readout = Annotated[TrackReadout, AfterValidator(_check_in_run)]


def window_of(readout: Readout, t_end: float) -> tuple[float, float]:
    """Return the first and the last time that a readout looks at, in a run up to `t_end`."""
    if isinstance(readout, ValueAt):
        return readout.time, readout.time
    start, end = readout.window
    return start, min(end, t_end)
