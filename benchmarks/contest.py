"""Times a peer's mixture fit at its defaults, and at the cheapest settings that match ours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from heterocell import Client

from harness import Comparison, timed

# A peer is as accurate as we are if it ends this near to our log-likelihood.
NEAR = 0.1
WARMING_CELLS = 300
# Runs that take fewer seconds than this are repeated.
_SHORT = 0.3

Settings = dict[str, Any]
Fit = Callable[..., Callable[[], float]]
"""Fits with the peer at some settings, and returns what computes its log-likelihood untimed."""


class Run(NamedTuple):
    seconds: float
    log_likelihood: float


def our_fit(client: Client, cells: pd.DataFrame, repeats: int = 9, **given: Any) -> Run:
    """Time a mixture from submission to result, after one untimed fit."""
    request = {"kind": "mixture", "dataset": client.upload_dataset(cells).id, "seed": 1, **given}
    client.run(request)
    seconds, result = timed(lambda: client.run(request), repeats)
    return Run(seconds, result.log_likelihood)


class Contest:
    """Our run on one data set, against a peer that has been warmed. We must not end below it."""

    def __init__(self, name: str, ours: Run, peer_name: str, fit: Fit) -> None:
        self._name, self._ours, self._peer_name, self._fit = name, ours, peer_name, fit
        self._runs: dict[str, Run] = {}

    def _run(self, settings: Settings) -> Run:
        if (key := repr(settings)) not in self._runs:
            fit = partial(self._fit, **settings)
            seconds, likelihood = timed(fit)
            seconds = timed(fit, repeats=3)[0] if seconds < _SHORT else seconds
            self._runs[key] = Run(seconds, likelihood())
        return self._runs[key]

    def _gap(self, settings: Settings) -> float:
        return self._ours.log_likelihood - self._run(settings).log_likelihood

    def at(self, settings: Settings, target: float | None = None, note: str = "") -> Comparison:
        """Compare at some settings of the peer, or at its defaults if they are empty."""
        named = ", ".join(f"{name} {value}" for name, value in settings.items()) or "its defaults"
        peer, gap = f"{self._peer_name} at {named}", self._gap(settings)
        accuracy = f"it ends {gap:,.3f} below our log-likelihood{note}"
        seconds = self._ours.seconds, peer, self._run(settings).seconds
        return Comparison(self._name, *seconds, target, gap > -1e-3, accuracy)

    def at_equal_accuracy(self, ladder: Sequence[Sequence[Settings]]) -> Comparison:
        """Compare at the quickest settings that come `NEAR`, on the first rung that has any."""
        for rung in ladder:
            if near := [each for each in rung if self._gap(each) < NEAR]:
                quickest = min(near, key=lambda each: self._run(each).seconds)
                return self.at(quickest, note=f", the cheapest settings to come within {NEAR}")
        closest = min((each for rung in ladder for each in rung), key=self._gap)
        return self.at(closest, note=f"; no settings come within {NEAR}")
