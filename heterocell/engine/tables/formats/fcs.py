"""Flow cytometry files, in linear units, with each detector's limits and bins."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.tables.formats.header import column_names
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Bins, Column, Detector, Reading, ReadOptions

_SPILLOVER = ("$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL")


def read_fcs(path: Path, options: ReadOptions, limits: UploadLimits) -> Upload:
    """Read an FCS file's events, compensated if the options say so."""
    # Imported here because it takes seconds to load.
    from FlowCal.io import FCSFile

    try:
        with warnings.catch_warnings(record=True) as caught:
            file = FCSFile(str(path))
        keywords = {name.upper(): value.strip() for name, value in file.text.items()}
        limits.check(file.data.shape[1], 8 * file.data.size)
        names = column_names([keywords[f"$P{i + 1}N"] for i in range(file.data.shape[1])])
        values: dict[str, Floats] = {}
        columns = []
        for i, name in enumerate(names):
            values[name], detector = _channel(keywords, i + 1, file.data[:, i].astype(float))
            columns.append(Column(name=name, type="number", detector=detector))
    except InvalidInputError:
        raise
    except (ValueError, KeyError, TypeError, ArithmeticError, NotImplementedError) as error:
        raise InvalidInputError(f"The file cannot be read as FCS: {error!r:.200}") from None
    reading = Reading(format="fcs", compensated=options.compensate)
    reading.notes = [str(warning.message)[:200] for warning in caught]
    matrix = next((keywords[name] for name in _SPILLOVER if name in keywords), None)
    if options.compensate:
        reading.notes.append(_compensate(matrix, values, columns))
    elif matrix:
        reading.notes.append("The file has a spillover matrix. To apply it, give compensate.")
    block = [pl.Series(each, nan_to_null=True) for each in values.values()]
    return Upload(columns, reading, [block])


def _channel(
    keywords: Mapping[str, str], number: int, raw: Floats
) -> tuple[Floats, Detector | None]:
    """Return a channel's values in linear units, and its detector.

    A log amplifier spreads its decades over the range, and a linear one has a gain: see $PnE and
    $PnG in FCS 3.1 (Spidlen et al. 2010, Cytometry A 77:97).
    """
    size = float(keywords[f"$P{number}R"])
    decades, offset = map(float, keywords.get(f"$P{number}E", "0,0").split(","))
    gain = float(keywords.get(f"$P{number}G") or keywords.get(f"CYTEKP{number:02d}G") or 1)
    if not (size > 1 and gain > 0 and 0 <= decades < 100 and offset >= 0):
        raise ValueError(f"channel {number} has an impossible range, gain or amplification")
    if keywords[f"$P{number}N"].casefold() == "time":
        return raw, None
    ends = np.array([0, size - 1])
    if decades:
        values, ends = ((offset or 1) * 10 ** (decades / size * each) for each in (raw, ends))
        bins = Bins(scale="log", step=decades / size)
    else:
        values = raw / gain
        ends = ends / gain
        bins = Bins(scale="linear", step=1 / gain)
    if keywords["$DATATYPE"] == "I":
        return values, Detector(lower=ends[0], upper=ends[1], bins=bins)
    # Floating-point values go below 0, and some instruments state a range that they exceed.
    return values, Detector(lower=None, upper=ends[1], bins=None) if (raw <= size).all() else None


def _compensate(matrix: str | None, values: dict[str, Floats], columns: list[Column]) -> str:
    """Apply the spillover matrix to `values` and `columns` in place; return a note on the loss."""
    if matrix is None:
        raise InvalidInputError("compensate: the file has no spillover matrix.")
    try:
        count, *entries = (entry.strip() for entry in matrix.split(","))
        names = entries[: int(count)]
        spill = np.array(entries[len(names) :], dtype=float).reshape(len(names), len(names))
        measured = np.column_stack([values[name] for name in names])
        unmixing = np.linalg.inv(spill)
    except (ValueError, KeyError) as error:
        raise InvalidInputError(
            f"compensate: the file's spillover matrix is faulty: {error!r:.200}"
        ) from None
    detectors = {column.name: column.detector for column in columns}
    tops = [d.upper if (d := detectors[name]) and d.upper else np.inf for name in names]
    # What spills out of a saturated channel is not known.
    unknown = (measured >= tops) @ (np.abs(unmixing) > 1e-12)
    values.update(zip(names, np.where(unknown, np.nan, measured @ unmixing).T, strict=True))
    for column in columns:
        column.detector = None if column.name in names else column.detector
    lost = unknown.any(axis=1).sum()
    return f"{lost:,} events lack a compensated value, since a channel was saturated."
