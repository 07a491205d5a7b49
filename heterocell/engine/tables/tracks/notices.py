"""Warnings about what the tracks could not tell."""

from collections.abc import Iterator, Mapping

import numpy as np

from heterocell.engine.tables.censored_times import ENTRY, UNTIL
from heterocell.engine.tables.tracks.frames import Course
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import quoted
from heterocell.schemas.readouts import OverRun, Rhythm, TrackReadout

# A gap is long if it takes the place of more than this many usual steps.
_LONG_GAP = 5
# A frame is wild if it stands out from both neighbours by this many times nearly any other change.
_WILD_JUMP, _NEARLY_ALL = 10, 0.98
_MOST_NAMED = 8


def _wild_frames(course: Course) -> int:
    """Count the frames that jump far away and straight back, as when debris drifts past."""
    changes = np.diff(course.values)
    within = course.frames.steps[1:] > 0
    sizes = np.abs(changes[within])
    # A sample is enough for the usual size, and keeps a long movie quick.
    usual = np.quantile(sizes[:: 1 + len(sizes) // 100_000], _NEARLY_ALL) if len(sizes) else 0
    far = np.sign(changes) * (within & (np.abs(changes) > _WILD_JUMP * usual))
    return int((far[1:] * far[:-1] < 0).sum()) if usual else 0


def readout_warnings(
    readouts: Mapping[str, TrackReadout],
    values: Mapping[str, np.ndarray],
    courses: Mapping[str, Course],
    censored: Mapping[str, int],
) -> Iterator[Notice]:
    """Yield the warnings. `values` is by column; `courses` and `censored` rows are by formula."""
    times = [name for name, each in readouts.items() if each.type == "time_to"]
    empty = {name: np.isnan(values[name + UNTIL * (name in times)]).sum() for name in readouts}
    fates = {name: empty.pop(name) for name, each in readouts.items() if each.type == "reaches"}
    used = {each.of: courses[each.of].frames for each in readouts.values()}
    uneven = [
        name
        for name, each in readouts.items()
        if isinstance(each, OverRun | Rhythm)
        and each.type not in ("period", "slope")
        and each.until is None
        and not (used[each.of].begun_by(None) & used[each.of].lasting_to(None)).all()
    ]
    gapped = {
        text: (frames.highest(frames.steps) > _LONG_GAP * frames.usual_step).sum()
        for text, frames in used.items()
    }
    at_start = {name: (values[name + UNTIL][~np.isnan(values[name])] <= 0).sum() for name in times}
    late = {k: np.isfinite(values[k + ENTRY]).sum() for k in times if k + ENTRY in values}
    wild = {text: _wild_frames(courses[text]) for text in used}
    for code, counts, message in (
        (
            "fate_unknown",
            fates,
            "Some tracks never reach the threshold, but start late or end early, so their fate "
            "is unknown: {}. The share among the other tracks is therefore too high. Use a "
            "time_to, which allows for such tracks, or set an earlier end with until.",
        ),
        (
            "readout_missing",
            empty,
            "Some tracks lack the frames that a readout needs, so it is empty: {}.",
        ),
        (
            "tracks_start_late",
            late,
            "Some tracks start late, and count only from their first frame on: {}. If each "
            'starts at its cell\'s birth, and you want ages, give origin as "track".',
        ),
        (
            "reached_at_start",
            at_start,
            "Some cells are already past the threshold at time 0: {}. To fit a family of "
            "positive times, such as lognormal, leave them out with where.",
        ),
        (
            "long_gaps",
            gapped,
            "Some tracks have long gaps, which are filled by straight lines: {}.",
        ),
        (
            "wild_frames",
            wild,
            "Some single frames lie far from the frames on both sides: {}. They are used as they "
            "are, and can spoil a slope or fake a crossing. Look at the plot of the traces, and "
            "if they are faults of the imaging, leave them out with where.",
        ),
        (
            "values_at_limit",
            censored,
            "Some frames have only a bound, such as <5, which is used as their value: {}.",
        ),
    ):
        if named := [f"{count:,} for {quoted([name])}" for name, count in counts.items() if count]:
            yield Notice(code=code, message=message.format(", ".join(named[:_MOST_NAMED])))
    if uneven:
        message = (
            f"Tracks differ in length, so {quoted(uneven)} cover a longer time in some cells "
            "than in others. To compare cells over the same time, give until, or use the type "
            "'at'."
        )
        yield Notice(code="tracks_differ_in_length", message=message)
