"""Many tubes as one table, each event with its tube, its well and what a plate map says of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath

import polars as pl

from heterocell.engine.tables.columns import labels, match_name
from heterocell.engine.tables.combining import Table, as_type, common_type, stack
from heterocell.engine.tables.formats.fcs.events import Tube, saturation_notes
from heterocell.engine.tables.formats.upload import Upload, UploadLimits
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column, Reading, ReadOptions

_WELL_KEYWORDS = ("$WELLID", "$LOCATIONID", "WELL ID", "BDPM$WELL")
_WELL = re.compile(r"(?i)(?<![a-z0-9])([a-p])0?([1-9]|1[0-9]|2[0-4])(?![a-z0-9])")
_EXTENSION = re.compile(r"(?i)\.(fcs|lmd)$")


@contextmanager
def _naming(tube: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"Tube {quoted([tube])}: {error}") from None


def read_tubes(
    files: Mapping[str, Path],
    options: ReadOptions,
    tables: Mapping[str, Table],
    limits: UploadLimits,
) -> Upload:
    """Read FCS files, given by their names, as one table, compensated unless the options forbid."""
    tubes = {}
    for name, path in sorted(zip(_tube_names(list(files)), files.values(), strict=True)):
        with _naming(name):
            tubes[name] = Tube(path, options.data_set, tables.get("spillover"), limits)
    reading = Reading(format="fcs")
    compensate = _should_compensate(tubes, options.compensate, reading.notes)
    uploads = {}
    for name, tube in tubes.items():
        with _naming(name):
            uploads[name] = tube.read(compensate)
    reading.compensated = all(each.reading.compensated for each in uploads.values())
    design = _design(tubes, tables.get("plate_map"), reading.notes)
    channels = stack([(Table.empty(each.columns), {}) for each in uploads.values()])
    if shared := [name for name in design.frame.columns if name in channels.frame.columns]:
        raise InvalidInputError(f"plate_map: {quoted(shared)} is a channel too. Rename the column.")
    reading.notes += _panel_notes([each.columns for each in uploads.values()])
    reading.notes += saturation_notes(tubes.values())

    def blocks() -> Iterator[list[pl.Series]]:
        for row, upload in enumerate(uploads.values()):
            for frame in upload.frames():
                events = stack([(channels, {}), (Table(upload.columns, frame), {})]).frame
                yield [*(each.new_from_index(row, len(frame)) for each in design.frame), *events]
        noted: dict[str, list[str]] = {}
        for name, upload in uploads.items():
            for note in upload.reading.notes:
                noted.setdefault(note, []).append(name)
        for note, names in noted.items():
            reading.notes.append(note if len(names) == len(tubes) else f"{quoted(names)}: {note}")

    return Upload([*design.columns, *channels.columns], reading, blocks())


def _panel_notes(panels: Sequence[Sequence[Column]]) -> list[str]:
    """Say which channels only some tubes have, and which hold different stains."""
    by_name: dict[str, list[Column]] = {}
    for column in chain.from_iterable(panels):
        by_name.setdefault(column.name.casefold(), []).append(column)
    notes = []
    if partial := [alike[0].name for alike in by_name.values() if len(alike) < len(panels)]:
        notes.append(f"Only some tubes have {quoted(partial)}.")
    for alike in by_name.values():
        if len(stains := {c.stain.casefold(): c.stain for c in alike if c.stain}) > 1:
            notes.append(f"The tubes stain {alike[0].name!r} with {quoted(stains.values())}.")
    return notes


def _tube_names(files: Sequence[str]) -> list[str]:
    """Return the files' names without their extension, and with their folders only if needed."""
    names = [_EXTENSION.sub("", PurePosixPath(file).name) for file in files]
    return names if len(set(names)) == len(names) else list(files)


def _should_compensate(tubes: Mapping[str, Tube], asked: bool | None, notes: list[str]) -> bool:
    if asked is False:
        return False
    matrices = [tube.spillover for tube in tubes.values() if tube.spillover]
    if not (asked or any(t.has_spillover for t in tubes.values()) or len(matrices) == len(tubes)):
        notes.append("No tube has a matrix to apply. To compensate, give one as spillover.")
        return False
    if len({each.matrix.round(6).tobytes() for each in matrices}) > 1:
        notes.append("The tubes' matrices differ. Each tube was compensated by its own.")
    return True


def _well(name: str, tube: Tube) -> str | None:
    """Return a tube's well as A01, from its keywords or else from the name of its file."""
    for text in (*(tube.file.keywords.get(key, "") for key in _WELL_KEYWORDS), name):
        if found := _WELL.findall(text.rpartition("/")[2]):
            row, column = found[-1]
            return f"{row.upper()}{int(column):02d}"
    return None


def _key(label: str | None) -> str | None:
    """Return one spelling of a well, or of a file's name."""
    plain = label and _EXTENSION.sub("", label.strip()).casefold()
    return plain and re.sub(r"^([a-z]?)0+(?=\d+$)", r"\1", plain)


def _design(tubes: Mapping[str, Tube], plate_map: Table | None, notes: list[str]) -> Table:
    """Return a row for each tube: its name, its well if it has one, and its row of the map."""
    own: dict[str, Sequence[str | None]] = {"tube": list(tubes)}
    if any(wells := [_well(*each) for each in tubes.items()]):
        own["well"] = wells
    columns = [Column(name=name, type="text", role="group") for name in own]
    design = Table(columns, pl.DataFrame(own, dict.fromkeys(own, pl.String)))
    if plate_map is None:
        return design
    plate_map = _by_well(plate_map)
    key, rows = _matched_rows(own, plate_map)
    if unused := [k for i, k in enumerate(labels(plate_map.frame[key])) if k and i not in rows]:
        notes.append(f"No tube was found for {quoted(unused)} of the plate map.")
    for column in plate_map.columns:
        # The map's own column of tubes or wells takes the place of the one found here.
        same = match_name(column.name, own)
        kept = [each for each in design.columns if each.name != same]
        frame = design.frame.with_columns(plate_map.frame[column.name][rows])
        design = Table([*kept, column], frame[[each.name for each in (*kept, column)]])
    return design


def _matched_rows(
    own: Mapping[str, Sequence[str | None]], plate_map: Table
) -> tuple[str, list[int]]:
    """Return the column of the map that names the tubes or wells, and the row of each tube."""
    keys = {cells.name: list(map(_key, labels(cells))) for cells in plate_map.frame}
    wanted = {kind: list(map(_key, values)) for kind, values in own.items()}

    def matches(pair: tuple[str, str]) -> tuple[int, int]:
        known = set(keys[pair[1]]) - {None}
        return sum(key in known for key in wanted[pair[0]]), len(known)

    kind, column = max(((kind, column) for kind in own for column in keys), key=matches)
    pairs = list(zip(own["tube"], wanted[kind], strict=True))
    if lacking := [tube for tube, key in pairs if key is None or key not in keys[column]]:
        raise InvalidInputError(
            f"plate_map: it has no row for the tubes {quoted(lacking)}. Give each a row with its "
            "well or the name of its file, or leave those files out."
        )
    if repeated := [tube for tube, key in pairs if keys[column].count(key) > 1]:
        raise InvalidInputError(
            f"plate_map: its column {column!r} has several rows for {quoted(repeated)}. Keep one, "
            "or name each tube by its file."
        )
    return column, [keys[column].index(key) for _, key in pairs]


def _by_well(plate_map: Table) -> Table:
    """Return a map with a column of wells, if it is drawn as a plate or has rows and columns."""
    frame = plate_map.frame
    well = Column(name="well", type="text", role="group")
    corner, *numbers = plate_map.columns
    is_drawn = labels(frame[corner.name]).str.contains("^[A-Pa-p]$").all()
    if is_drawn and numbers and all(re.fullmatch("[0-9]{1,2}", c.name) for c in numbers):
        kind = common_type({c.type for c in numbers if frame[c.name].count()} or {"text"})
        name = "condition" if corner.name.lower() in ("column_1", "row", "well") else corner.name
        wells = pl.concat(frame[corner.name].str.to_uppercase() + c.name.zfill(2) for c in numbers)
        values = pl.concat(as_type(frame[c.name], kind) for c in numbers)
        drawn = pl.DataFrame({"well": wells, name: values}).drop_nulls()
        return Table([well, Column(name=name, type=kind)], drawn)
    row, column, col, given = (
        match_name(k, frame.columns) for k in ("row", "column", "col", "well")
    )
    if row and (column := column or col) and not given:
        wells = labels(frame[row]).str.to_uppercase() + labels(frame[column]).str.zfill(2)
        return plate_map.extended(well, wells, "plate_map")
    return plate_map
