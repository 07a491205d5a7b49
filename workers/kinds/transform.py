"""Makes a dataset from others, in one step."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from heterocell.engine.tables.combining import Table, join, recode, stack
from heterocell.engine.tables.deriving import derive
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.engine.tables.gates import extent_gates, gate
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Notice
from heterocell.schemas.jobs import AnyRequest
from heterocell.schemas.markers import ApplyRequest
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column, Reading
from heterocell.schemas.table_jobs import Part, TransformRequest, TransformResult
from heterocell.workers.contract import CHECKED_VALUES, Finished, OneStep, Reference


class TransformJob(OneStep[TransformRequest]):
    def references(self) -> Iterator[Reference]:
        field = "stack" if self.request.stack else "dataset"
        yield from (Reference(field, "dataset", part.dataset) for part in self._parts())
        if self.request.join:
            yield Reference("join.dataset", "dataset", self.request.join.dataset)

    def declare(self) -> dict[str, list[Column]]:
        self._check_compensation()
        sizes = [
            (self.inputs.n_rows(r.id), len(self.inputs.columns(r.id))) for r in self.references()
        ]
        if sum(np.inf if rows is None else rows * width for rows, width in sizes) <= CHECKED_VALUES:
            return self.plan().columns
        table, _, _ = self._widened(lambda dataset: Table.empty(self.inputs.columns(dataset)))
        RowFilter(self.request.where, table.columns)
        for polygon in self.request.gates:
            gate(table, polygon)
        return {"dataset": table.columns}

    def plan(self) -> Finished:
        request = self.request
        table, matched, warnings = self._widened(
            lambda d: Table(self.inputs.columns(d), self.inputs.frame(d))
        )
        selection = RowFilter(request.where, table.columns).select(
            lambda _: table.frame, table.frame.columns
        )
        outside, unknown = np.zeros((2, len(selection.rows)), dtype=bool)
        for polygon in request.gates:
            inside, left_open = gate(Table(table.columns, selection.frame), polygon)
            outside, unknown = outside | (~inside & ~left_open), unknown | left_open
        if request.join and request.join.unmatched == "drop":
            unknown |= ~matched[selection.rows].to_numpy()
        kept, counts = ~outside & ~unknown, selection.counts
        if not kept.any():
            raise InvalidInputError(
                "No row is left: all lie outside the gates, or lack a match or a value."
            )
        counts.used, counts.filtered = int(kept.sum()), counts.filtered + int(outside.sum())
        counts.missing += int((unknown & ~outside).sum())
        warnings += selection.warnings
        result = TransformResult(
            dataset=self.dataset_id(), rows=counts, seed=self.seed, warnings=warnings
        )
        columns = with_gates(table.columns, selection.gates)
        if request.gates:
            gates = extent_gates(Table(columns, selection.frame), request.gates, kept)
            columns = with_gates(columns, gates)
        return Finished(
            result, {"dataset": selection.frame.filter(kept)}, columns={"dataset": columns}
        )

    def _check_compensation(self) -> None:
        if len(self._parts()) < 2:
            return
        by_state = {
            state: part.dataset
            for part in reversed(self._parts())
            for state in self._compensation(part.dataset)
        }
        if len(by_state) > 1:
            raise InvalidInputError(
                f"stack: {by_state[True]} holds compensated events and {by_state[False]} "
                "uncompensated ones, whose values cannot be compared. "
                "Upload all tubes with compensate, or all without."
            )

    def _compensation(self, dataset: str) -> set[bool]:
        """Tell whether each FCS file that a dataset comes from was compensated."""
        states = set()
        waiting = [dataset]
        seen = {dataset}
        while waiting:
            origin = self.inputs.origin(waiting.pop())
            if isinstance(origin, Reading) and origin.compensated is not None:
                states.add(origin.compensated)
            elif isinstance(origin, str):
                sources = _sources(self.inputs.request(origin)) - seen
                waiting += sources
                seen |= sources
        return states

    def _parts(self) -> list[Part]:
        return self.request.stack or [Part(dataset=str(self.request.dataset))]

    def _widened(self, read: Callable[[str], Table]) -> tuple[Table, pl.Series, list[Notice]]:
        """With the joined and derived columns; and which rows the join has matched."""
        request, warnings = self.request, list[Notice]()
        table, matched = (
            stack([(read(part.dataset), part.set) for part in self._parts()]),
            pl.Series(),
        )
        for name, replacements in request.recode.items():
            table = recode(table, name, replacements)
        if request.join:
            table, matched = join(table, read(request.join.dataset), request.join)
        for name, formula in request.derive.items():
            table, more = derive(table, name, formula, request.censored == "missing")
            warnings += more
        return table, matched, warnings


def _sources(request: AnyRequest) -> set[str]:
    """Name the datasets whose columns a job copies into its own."""
    if isinstance(request, TransformRequest):
        parts = (part.dataset for part in request.stack or ())
        joined = request.join.dataset if request.join else None
        return {dataset for dataset in (request.dataset, *parts, joined) if dataset}
    return {request.dataset} if isinstance(request, MixtureRequest | ApplyRequest) else set()


KIND = TransformJob
