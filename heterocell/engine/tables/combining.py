"""Stacking, recoding and joining tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from heterocell.engine.tables.columns import (
    bounded_numbers,
    find_column,
    labels,
    match_name,
    respelled,
)
from heterocell.engine.tables.gate_ranges import common_gate
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.schemas.base import Label
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import TYPES, Column, ColumnType, Detector, Gate
from heterocell.schemas.table_jobs import Join

_TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
# A column with more different values than this holds measurements or ids, not labels.
_MOST_SPELLINGS = 10_000
_UNIT_SPELLINGS = {
    **dict.fromkeys(("sec", "second", "seconds"), "s"),
    **dict.fromkeys(("minute", "minutes"), "min"),
    **dict.fromkeys(("hr", "hour", "hours"), "h"),
    **dict.fromkeys(("um", "\N{GREEK SMALL LETTER MU}m", "micron", "microns"), "\N{MICRO SIGN}m"),
}


class Table(NamedTuple):
    """Rows with the description of their columns.

    An empty frame is enough to check a step, and to learn the columns that it gives.
    """

    columns: list[Column]
    frame: pl.DataFrame

    @classmethod
    def empty(cls, columns: list[Column]) -> "Table":
        return cls(columns, pl.DataFrame(schema={c.name: TYPES[c.type] for c in columns}))

    def extended(self, column: Column, values: pl.Series, field: str) -> "Table":
        """Return the table with one more column, whose name must be new."""
        return self.widened([column], [values], field)

    def widened(self, columns: list[Column], values: list[pl.Series], field: str) -> "Table":
        """Return the table with several more columns, in one pass over those that it has."""
        taken = set(self.frame.columns)
        for name in (column.name for column in columns if column.name in taken):
            raise InvalidInputError(
                f"{field}: there is a column {name!r} already. Take another name."
            )
        named = [each.alias(column.name) for column, each in zip(columns, values, strict=True)]
        return Table([*self.columns, *columns], self.frame.hstack(named))


def common_type(types: set[ColumnType]) -> ColumnType:
    """Return the narrowest type that can hold the values of all these types."""
    return "number" if types == {"number", "integer"} else "text" if len(types) > 1 else min(types)


def as_type(values: pl.Series, kind: ColumnType) -> pl.Series:
    """Cast values to a column type; as text, they are spelled as `labels`."""
    return labels(values) if kind == "text" else values.cast(TYPES[kind])


def _repeated(value: Label | None, kind: ColumnType, table: Table) -> pl.Series:
    return pl.Series([value]).cast(TYPES[kind]).new_from_index(0, len(table.frame))


def _constant_column(name: str, value: Label) -> Column:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidInputError(
            f"stack: the whole number for {name!r} is too long. Give it as text."
        )
    return Column(name=name, type=_TYPE_NAMES[type(value)], role="group")


def stack(parts: Sequence[tuple[Table, Mapping[str, Label]]]) -> Table:
    """Return the rows of all parts, each with its constant columns added.

    Columns are matched by name, in any letter case. One that a part lacks is empty there.
    """
    by_name: dict[str, dict[int, tuple[Column, pl.Series]]] = {}
    spelled: dict[str, str] = {}
    for number, (table, constants) in enumerate(parts):
        added = [_constant_column(name, value) for name, value in constants.items()]
        values = [_repeated(constants[column.name], column.type, table) for column in added]
        table = table.widened(added, values, "stack")
        own = table.frame.to_dict()
        for column in table.columns:
            first = spelled.setdefault(column.name.casefold(), column.name)
            name = column.name if first in own else first
            by_name.setdefault(name, {})[number] = column, own[column.name]
    columns = []
    series = {}
    for name, found in by_name.items():
        alike = [column for column, _ in found.values()]
        if len({column.censored for column in alike}) > 1:
            raise InvalidInputError(
                f"stack: {name!r} is a censored time in some parts only. Rename it in those."
            )
        kind = common_type({column.type for column in alike})
        role = alike[0].role if len({column.role for column in alike}) == 1 else None
        same_formula = len(alike) == len(parts) and len({c.formula for c in alike}) == 1
        update = {
            "name": name,
            "type": kind,
            "role": role,
            "detector": _common_detector(alike),
            "gate": _common_gate(list(found.values())),
            "formula": alike[0].formula if same_formula else None,
            **_common_description(alike),
        }
        columns.append(alike[0].model_copy(update=update))
        cells = {i: values for i, (_, values) in found.items()}
        if kind == "text" and len(cells) > 1:
            cells = _spelled_alike(cells)
        series[name] = pl.concat(
            as_type(cells[i], kind) if i in found else _repeated(None, kind, table)
            for i, (table, _) in enumerate(parts)
        )
    return Table(columns, pl.DataFrame(series))


def _common_description(columns: Sequence[Column]) -> dict[str, object]:
    """Return the unit, stain and state of compensation that the parts of a column agree on.

    A part that states none, as an unstained tube does, agrees with any.
    """
    units = list(dict.fromkeys(column.unit for column in columns if column.unit))
    if len({_UNIT_SPELLINGS.get(unit.lower(), unit) for unit in units}) > 1:
        raise InvalidInputError(
            f"stack: column {columns[0].name!r} is in different units: {quoted(units)}. "
            "Export or write all parts in one unit."
        )
    stains = list(dict.fromkeys(column.stain for column in columns if column.stain))
    states = [column.compensated for column in columns if column.compensated is not None]
    return {
        "unit": units[0] if units else None,
        "stain": stains[0] if len({stain.casefold() for stain in stains}) == 1 else None,
        "compensated": all(states) if states else None,
    }


def _spelled_alike(parts: dict[int, pl.Series]) -> dict[int, pl.Series]:
    """Give a label such as 166 one spelling in all parts: that of the first part with text."""
    texts = [i for i in parts if parts[i].dtype == pl.String]
    known = pl.Series(dtype=pl.String)
    spelled = {}
    for i in (*texts, *(i for i in parts if i not in texts)):
        spelled[i] = respelled(parts[i], known)
        if len(known) < _MOST_SPELLINGS:
            distinct = spelled[i].unique(maintain_order=True).head(_MOST_SPELLINGS)
            known = pl.concat([known, distinct]).unique(maintain_order=True)
    return spelled


def _common_gate(parts: Sequence[tuple[Column, pl.Series]]) -> Gate | None:
    if len(parts) == 1 or not any(column.gate for column, _ in parts):
        return parts[0][0].gate
    gated = []
    for column, cells in parts:
        values = bounded_numbers(cells)[0] if column.type == "text" else cells.cast(pl.Float64)
        gated.append((column.gate, values.to_numpy()))
    return common_gate(gated, "the stacked parts were cut at different values")


def _common_detector(columns: Sequence[Column]) -> Detector | None:
    """Return the narrowest limits, since censoring a value that was measured loses little."""
    detectors = [column.detector for column in columns if column.detector]
    if not detectors:
        return None
    same_bins = all(c.detector and c.detector.bins == detectors[0].bins for c in columns)
    return Detector(
        lower=max((d.lower for d in detectors if d.lower is not None), default=None),
        upper=min((d.upper for d in detectors if d.upper is not None), default=None),
        bins=detectors[0].bins if same_bins else None,
    )


def recode(table: Table, name: str, replacements: Mapping[str, str]) -> Table:
    """Return the table with labels of one column replaced.

    Labels match in any letter case, unless `replacements` itself tells two spellings apart.
    """
    column = find_column(name, table.columns, "recode")
    if column.type != "text":
        raise InvalidInputError(f"recode: column {column.name!r} holds no text. Use derive.")
    cells = table.frame[column.name]
    matches = {label: match_name(label, replacements) for label in cells.drop_nulls().unique()}
    new = {label: replacements[match] for label, match in matches.items() if match}
    columns = [
        each.model_copy(update={"formula": None}) if _depends(each, column, table) else each
        for each in table.columns
    ]
    return Table(columns, table.frame.with_columns(cells.replace(new)))


def _depends(column: Column, source: Column, table: Table) -> bool:
    """Tell whether a column's formula no longer gives its values once `source` has changed."""
    try:
        return source.name in RowFormula(column.formula, table.columns, "recode").needed
    except InvalidInputError:
        return True


def join(table: Table, other: Table, spec: Join) -> tuple[Table, pl.Series]:
    """Return the table with the other's columns added, and whether each row has a match."""
    own, theirs = (
        [find_column(name, side.columns, "join.on").name for name in spec.on]
        for side in (table, other)
    )
    pairs = zip(own, theirs, strict=True)
    keys = _keys(respelled(table.frame[a], other.frame[b]) for a, b in pairs)
    choices = _keys(labels(other.frame[name]) for name in theirs)
    if not _normalised(choices).drop_nulls().is_duplicated().any():
        keys, choices = _normalised(keys), _normalised(choices)
    if (repeated := choices.is_duplicated() & choices.is_not_null()).any():
        twice = quoted(other.frame[theirs].row(repeated.arg_true()[0]))
        raise InvalidInputError(f"join: its dataset has several rows for {twice}. Keep one.")
    places = choices.is_not_null().arg_true()
    rows = keys.replace_strict(choices[places], places, default=None, return_dtype=pl.UInt32)
    if spec.unmatched == "refuse" and rows.has_nulls():
        lacking = table.frame[own].filter(rows.is_null()).unique(maintain_order=True).head(20)
        named = quoted(" ".join(map(str, row)) for row in lacking.rows())
        raise InvalidInputError(
            f"join: the joined dataset has no row for {named}. Add them, or give join.unmatched "
            "as drop or keep."
        )
    added = [column for column in other.columns if column.name not in theirs]
    values = [other.frame[column.name].gather(rows) for column in added]
    return table.widened(added, values, "join"), rows.is_not_null()


def _keys(columns: Iterable[pl.Series]) -> pl.Series:
    parts = pl.DataFrame({str(i): text for i, text in enumerate(columns)})
    return parts.select(pl.concat_str(pl.all(), separator="\x1f")).to_series()


def _normalised(keys: pl.Series) -> pl.Series:
    """Drop letter case and leading zeros from keys, so that well a1 matches well A01."""
    return keys.str.to_lowercase().str.replace_all(r"(^|\x1f)([a-z]{0,2})0+([0-9])", "$1$2$3")
