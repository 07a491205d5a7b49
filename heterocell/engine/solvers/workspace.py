"""What the compiled loops share. Each lane holds one cell; a row holds one value per lane."""

from enum import IntEnum
from typing import NamedTuple

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.lanes import Buffer, Rows


class Status(IntEnum):
    OK = 0
    TOO_MANY_STEPS = 1
    NOT_FINITE = 2
    ENDLESS_EVENTS = 3
    NEGATIVE_DELAY = 4
    CONSTRAINT_BROKEN = 5
    READOUT_UNDEFINED = 6
    NO_STEADY_STATE = 7
    NEGATIVE_RATE = 8
    NEGATIVE_COUNT = 9
    INPUT_MISSING = 10


class Code(NamedTuple):
    """Kernel addresses, and the sizes of the arrays that they work on.

    A state is its n values, the time, and one row that each kernel uses in its own way. The
    constants are the inputs, the values that events set, the latches, then what derives from them.
    """

    n: int
    n_inputs: int
    latch_row: int
    derived_row: int
    linear_row: int
    n_noises: int
    n_denominators: int
    # `track` gives these four groups in this order, then the size of each value.
    n_crossings: int
    n_peaks: int
    n_guards: int
    n_landmarks: int
    # Whether a tracked value is nonlinear, so that a quartic only approximates it.
    curved: bool
    jumps: bool
    start: int
    derive: int
    factor: int
    stage: int
    track: int
    sample: int
    inspect: int
    denominators: int


class Space(NamedTuple):
    state: Rows
    ahead: Rows
    trial: Rows
    stages: Rows
    dense: Rows
    constants: Rows
    scratch: Rows
    # By state: its largest size so far; the size below which it is not followed, at first and
    # now; and its error in this step, and in the worst so far.
    peaks: Rows
    floors: Rows
    levels: Rows
    errors: Rows
    worst_errors: Rows
    # By tracked value: the level that it must reach to matter, its quartic, and its largest size.
    bars: Rows
    curves: Rows
    sizes: Rows
    peak_times: Rows
    triggers: Rows
    lanes: Rows


# The rows of `Space.lanes`.
CELL, STATUS, DOUBT, STEP, STEPS, GROWTH, DUE, LANDMARK, CUT, CHATTER = range(10)
LAST_IDEAL, SAMPLE, SAMPLE_TIME, UNDECIDED, EDGE, PENDING = range(10, 16)


def new_space(code: Code, n_constants: int, n_scratch: int, n_events: int) -> Space:
    tracked = code.n_crossings + code.n_peaks + code.n_guards + code.n_landmarks
    state = 2 * code.n + 2 + code.n_noises
    return Space(
        state=Buffer(state),
        ahead=Buffer(state),
        trial=Buffer(state),
        stages=Buffer(9 * code.n),
        dense=Buffer(3 * code.n),
        constants=Buffer(n_constants),
        scratch=Buffer(max(n_scratch, 12 * tracked, 3 * code.n_denominators)),
        peaks=Buffer(code.n),
        floors=Buffer(code.n),
        levels=Buffer(code.n),
        errors=Buffer(code.n),
        worst_errors=Buffer(code.n),
        bars=Buffer(tracked),
        curves=Buffer(5 * tracked),
        sizes=Buffer(tracked),
        peak_times=Buffer(code.n_peaks),
        triggers=Buffer(n_events),
        lanes=Buffer(PENDING + 1),
    )


class LoopSettings(NamedTuple):
    t_end: float
    rtol: float
    # 0: follow each state down to `depth` times its peak, and from `faintest` times the
    # smallest initial value up.
    atol: float
    depth: float
    faintest: float
    max_step: float
    max_steps: float


class Batch(NamedTuple):
    """Cells to run, and where their results go."""

    inputs: Floats
    random: Ints
    # Ascending, ending in infinity. Time i records the sampled values rows[first[i]:first[i + 1]].
    times: Floats
    first: Ints
    rows: Ints
    # Shape (crossings + peaks, 2): the first and the last time at which each is watched.
    windows: Floats
    # The earliest time at which a window opens or closes; infinite if all span the whole run.
    first_edge: float
    # The states that tracked values use, and those that sampled values use.
    tracked_states: Ints
    sampled_states: Ints
    # By cell: times of crossing, peaks, times of peaks, then what the sample times record.
    results: Floats
    statuses: Ints
    # The steps taken, if a value that matters was too small for the tolerances to follow; else 0.
    doubtful: Ints
    cancelled: Ints
