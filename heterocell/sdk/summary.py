"""What a person reads of a result: a few columns of a few tables, and its main figures."""

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any

from heterocell.sdk.display import as_html, as_text, header_of, printable, shown
from heterocell.sdk.result_tables import Row, tables_of

_ENDS = r"(\.lower|\.upper)?"
_FIELDS = "mu|sigma|shape|rate|scale|df|gamma|delta|xi|lambda"
# By kind of job and table: patterns of the columns to show, in this order. Other tables show all.
_MAIN_COLUMNS = {
    ("mixture", "conditions"): (
        *("condition", "component", "weight", r"intervals\.weight\.(lower|upper)"),
        *("median", r"columns\..*\.median", _FIELDS),
    ),
    ("mixture", "groups"): ("name|status|error", r"fit\.(n_observations|n_subpopulations|bic)"),
    ("markers", "scores"): (
        *("name", f"auc(_ci)?{_ENDS}", f"median_relative_error(_ci)?{_ENDS}", f"r2(_ci)?{_ENDS}"),
        *("tied_with_best", "tpr|fpr"),
    ),
    ("describe", "datasets"): (
        *("name", "condition", "cells", r"observations\.(left|right)"),
        *(r"quantiles\.0\.(25|5|75)", "true|share|lower|upper"),
    ),
    ("prediction", "conditions"): (
        *("condition|component", r"weight\.(estimate|lower|upper)"),
        rf"(median|{_FIELDS}|.*\.mu|.*\.sigma)\.estimate",
    ),
    ("comparison", "models"): (
        *("name", "fit", "n_parameters", "log_likelihood", "aic|bic", "delta_bic", "bic_weight"),
        "probability",
    ),
    ("comparison", "tests"): ("(smaller|larger)_name", "statistic|df|method|p_value"),
}
# A printed table leaves these out too.
_UNPRINTED = {
    "readouts": r"quantiles\.0\.(05|5|95)",
    "summary": r"quantiles\.0\.(05|5|95)",
    "subpopulations": "assigned_share|components",
    "models": "fit|aic|bic",
    "parameters": "se",
    "distances": "lower|upper",
    "scores": "tpr|fpr",
    "ranking": r"structure\..*|log_likelihood",
}
_FIT = "n_observations|n_subpopulations|log_likelihood|aic|bic"
_ROWS = r"rows\.(used|filtered|failed|missing)"
# By kind of job: the single values to show.
_FIGURES = {
    "mixture": rf"{_FIT}|observations\.outliers|misfit\.summary",
    "calibration": _FIT,
    "markers": rf"target|smallest_set\.name|{_ROWS}",
    "simulation": "cells|failed_cells",
    "goodness_of_fit": "p_value",
    "posterior": "log_evidence",
    "transform": f"dataset|cells|{_ROWS}",
    "synthesis": "dataset|cells",
    "selection": "fit",
    "apply": rf"dataset|markers|column|{_ROWS}|score\.(auc|r2|median_relative_error)(_ci)?{_ENDS}",
}
_HEADINGS = {
    "quantiles.0.25": "25%",
    "quantiles.0.5": "median",
    "quantiles.0.75": "75%",
    "observations.left": "left-censored",
    "observations.right": "right-censored",
    "misfit.summary": "misfit",
    "median_all": "median of all cells",
    "smallest_set.name": "smallest_set",
}
_UNDETERMINED = {"estimate": "undetermined", "lower": None, "upper": None}
_TIMES_NOTE = "A time's mean, median and quartiles are of the cells that reached its threshold."
_SHOWN_ROWS, _SHOWN_COLUMNS = 40, 12


def main_columns(kind: str, table: str, rows: list[Row]) -> list[str]:
    """Return the names of the columns that a person reads in one of a result's tables."""
    names = header_of(rows)
    patterns = _MAIN_COLUMNS.get((kind, table), (".*",))
    return [name for each in patterns for name in names if re.fullmatch(each, name, re.DOTALL)]


def brief(kind: str, table: str, rows: list[Row]) -> list[Row]:
    """Return the rows with their `main_columns` alone. An interval is named after its value."""
    names = main_columns(kind, table, rows)
    return [{k.removeprefix("intervals."): row.get(k) for k in names} for row in rows]


def summary_text(result: Mapping[str, Any]) -> str:
    """Return a result's JSON as a few lines of plain text, without its warnings."""
    figures, tables, notes = _parts(result)
    blocks = ["\n".join(f"{name}: {shown(value)}" for name, value in figures.items())]
    blocks += [as_text(header_of(rows), rows) for rows in tables]
    return "\n\n".join(filter(None, [*blocks, printable("\n".join(notes))]))


def summary_html(result: Mapping[str, Any]) -> str:
    """Return a result's JSON as HTML for a notebook, with its warnings."""
    figures, tables, notes = _parts(result)
    notes += [f"Warning: {each['message']}" for each in result["warnings"]]
    lines = "<br>".join(html.escape(f"{name}: {shown(value)}") for name, value in figures.items())
    blocks = [f"<p>{lines}</p>", *(as_html(header_of(rows), rows) for rows in tables)]
    return "".join([*blocks, *(f"<p>{html.escape(note)}</p>" for note in notes)])


def _parts(result: Mapping[str, Any]) -> tuple[Row, list[list[Row]], list[str]]:
    """Return the single values to show, the tables to show, and notes on what is left out."""
    kind, tables = result["kind"], tables_of(result)
    wanted = _FIGURES.get(kind, "")
    figures = {k: v for k, v in tables["overview"][0].items() if re.fullmatch(wanted, k)}
    counts = f"{_ROWS}|observations.outliers"
    figures = {k: v for k, v in figures.items() if v or not re.fullmatch(counts, k)}
    names = [name for name in _shown_tables(result, tables) if tables.get(name)]
    printed, notes = [], []
    for name in names:
        rows = brief(kind, name, tables[name][:_SHOWN_ROWS])
        if undetermined := result.get("undetermined"):
            rows = [row | _UNDETERMINED if row.get("name") in undetermined else row for row in rows]
        printed.append(_readable(rows, _UNPRINTED.get(name, "")))
        if len(tables[name]) > _SHOWN_ROWS:
            notes.append(f"The table {name} has {len(tables[name]):,} rows; these are the first.")
    if any("fraction_reached" in row for name in names for row in tables[name]):
        notes.append(_TIMES_NOTE)
    if others := [k for k, rows in tables.items() if rows and k not in (*names, "warnings")]:
        notes.append(f"Other tables: {', '.join(others)}")
    return _readable([figures], "")[0], printed, notes


def _shown_tables(result: Mapping[str, Any], tables: dict[str, list[Row]]) -> list[str]:
    main = next(iter(tables))
    if result["kind"] == "mixture" and tables.get("subpopulations"):
        is_short = len(tables.get("parameters", ())) <= _SHOWN_ROWS // 2
        return ["subpopulations", *["parameters"] * (main == "parameters" and is_short)]
    if tables.get("readouts"):
        return ["readouts"]
    return [name for name in (main, "tests", "distances") if name != "overview"]


def _readable(rows: list[Row], unprinted: str) -> list[Row]:
    """Write each interval beside its value, and drop the columns that say nothing."""
    names = [k for k in header_of(rows) if not re.fullmatch(unprinted, k, re.DOTALL)]
    intervals = dict(_intervals(names))
    ends = {end for pair in intervals.values() for end in pair}
    kept = [k for k in names if k not in ends and not _is_idle(k, [row.get(k) for row in rows])]
    kept = kept[:_SHOWN_COLUMNS] if len(rows) > 1 else kept

    def cell(row: Row, name: str) -> Any:
        limits = [row.get(end) for end in intervals.get(name, ())]
        if all(end is None for end in limits):
            return row.get(name)
        low, high = ("open" if end is None else shown(end) for end in limits)
        return f"{shown(row.get(name))} ({low} to {high})"

    def heading(name: str) -> str:
        plain = _HEADINGS.get(name, name.removesuffix(".estimate"))
        return plain + " (95% interval)" * (name in intervals)

    return [{heading(name): cell(row, name) for name in kept} for row in rows]


def _intervals(names: list[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each column that has an interval, with the columns of its ends."""
    centre = next((name for name in ("estimate", "share", "mean") if name in names), None)
    for name in names:
        stem = name.removesuffix(".estimate")
        for prefix in (f"{stem}.", f"{stem}_ci.", *[""] * (name == centre)):
            if (ends := (f"{prefix}lower", f"{prefix}upper"))[0] in names:
                yield name, ends


def _is_idle(name: str, values: list[Any]) -> bool:
    usual = {"condition": "all", "at_bound": False, "collapsed": False}
    usual |= {"observations.left": 0, "observations.right": 0}
    return all(value is None or value == usual.get(name) for value in values)
