"""Fires the events that are due, in SBML's order, and brings the latches up to date."""

import math
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.lanes import call
from heterocell.engine.native.machine import WIDTH, inner
from heterocell.engine.solvers import registers as reg
from heterocell.engine.solvers.workspace import Code, Space, Status

# Beyond these many delayed events at once, or firings at one instant, events count as endless.
MAX_WAITING = 1000
_MAX_CASCADE = 10_000
# Times that differ by less than this share are one instant.
INSTANT = 1e-11

# The columns of `Events.table`.
TRUE_BEFORE_START, PERSISTENT, EARLY_VALUES, FAILS_CELL, FIRST_TARGET, N_TARGETS = range(6)
_TIME, _EVENT, _VALUES = range(3)


class Events(NamedTuple):
    """The events of a program, and those that wait to fire.

    `table` has a row for each event. An entry of `targets` is a state's row, or n plus a constant's
    row. `waiting`, shape (lanes, slots, 2 + values), holds each triggered event's time, number and
    values. The kernel `inspect` returns the latches; each event's trigger, delay and priority; then
    each assignment's value and the factor that turns it into what is stored.
    """

    table: Ints
    targets: Ints
    waiting: Floats


@inner
def next_uniform(random: Ints, slot: int) -> float:
    """Return a number in (0, 1) by SplitMix64 (Steele, Lea and Flood 2014, OOPSLA)."""
    bits = np.uint64(random[slot]) + np.uint64(0x9E3779B97F4A7C15)
    random[slot] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@inner
def fire_events(code: Code, space: Space, events: Events, random: Ints, lanes: int) -> None:
    """Fire the due events one at a time, since each can trigger, cancel or outrank others."""
    n_latches = code.derived_row - code.latch_row
    if n_latches == 0 and len(events.table) == 0:
        return
    for cascade in range(_MAX_CASCADE + 1):
        call(code.inspect, space.state, space.constants, space.scratch)
        fired = 0
        for lane in range(WIDTH):
            if not lanes >> lane & 1:
                continue
            for latch in range(n_latches):
                space.constants[code.latch_row + latch, lane] = space.scratch[latch, lane]
            _queue_triggered(code, space, events, lane)
            if cascade == _MAX_CASCADE:
                space.lanes[reg.STATUS, lane] = float(Status.ENDLESS_EVENTS.value)
            if not space.lanes[reg.STATUS, lane] and _fire_next(code, space, events, random, lane):
                fired |= 1 << lane
        call(code.derive, space.constants, space.constants, space.constants + code.derived_row)
        lanes = fired
        if not lanes:
            return


@inner
def _queue_triggered(code: Code, space: Space, events: Events, lane: int) -> None:
    """Queue the events whose triggers turned true, and drop those that did not persist."""
    conditions = space.scratch + (code.derived_row - code.latch_row)
    values = conditions + 3 * len(events.table)
    for event in range(len(events.table)):
        is_true, was_true = conditions[3 * event, lane], space.triggers[event, lane]
        space.triggers[event, lane] = is_true
        count = int(space.lanes[reg.PENDING, lane])
        delay = conditions[3 * event + 1, lane]
        if was_true and not is_true and not events.table[event, PERSISTENT]:
            for slot in range(count - 1, -1, -1):
                if events.waiting[lane, slot, _EVENT] == event:
                    _remove(space, events, lane, slot)
        if was_true or not is_true:
            continue
        if count == events.waiting.shape[1] or not delay >= 0:
            cause = Status.ENDLESS_EVENTS if delay >= 0 else Status.NEGATIVE_DELAY
            space.lanes[reg.STATUS, lane] = float(cause.value)
            return
        events.waiting[lane, count, _TIME] = space.state[code.n, lane] + delay
        events.waiting[lane, count, _EVENT] = event
        for index in range(events.table[event, N_TARGETS]):
            row = 2 * (events.table[event, FIRST_TARGET] + index)
            events.waiting[lane, count, _VALUES + index] = values[row, lane]
        space.lanes[reg.PENDING, lane] = count + 1.0


@inner
def _fire_next(code: Code, space: Space, events: Events, random: Ints, lane: int) -> bool:
    """Fire the due event of highest priority, ties at random; return whether there was one."""
    conditions = space.scratch + (code.derived_row - code.latch_row)
    values = conditions + 3 * len(events.table)
    now = space.state[code.n, lane] * (1 + INSTANT)
    chosen, highest, ties = -1, -math.inf, 0
    soonest = math.inf
    for slot in range(int(space.lanes[reg.PENDING, lane])):
        time = events.waiting[lane, slot, _TIME]
        priority = conditions[3 * int(events.waiting[lane, slot, _EVENT]) + 2, lane]
        if time > now:
            soonest = min(soonest, time)
        elif chosen < 0 or priority > highest:
            chosen, highest, ties = slot, priority, 1
        elif priority == highest and math.isfinite(priority):
            ties += 1
            if next_uniform(random, int(space.lanes[reg.CELL, lane])) * ties < 1:
                chosen = slot
    # A little late, so that whatever else happens at that instant is handled with it.
    space.lanes[reg.DUE, lane] = soonest * (1 + INSTANT / 100)
    if chosen < 0:
        return False
    event = int(events.waiting[lane, chosen, _EVENT])
    if events.table[event, FAILS_CELL]:
        space.lanes[reg.STATUS, lane] = float(Status.CONSTRAINT_BROKEN.value)
    for index in range(events.table[event, N_TARGETS]):
        assignment = events.table[event, FIRST_TARGET] + index
        early = events.waiting[lane, chosen, _VALUES + index]
        value = early if events.table[event, EARLY_VALUES] else values[2 * assignment, lane]
        target = events.targets[assignment]
        amount = value * values[2 * assignment + 1, lane]
        if target < code.n:
            space.state[target, lane] = amount
        else:
            space.constants[target - code.n, lane] = amount
    _remove(space, events, lane, chosen)
    space.lanes[reg.CHATTER, lane] = 0.0
    return True


@inner
def _remove(space: Space, events: Events, lane: int, slot: int) -> None:
    last = int(space.lanes[reg.PENDING, lane]) - 1
    for later in range(slot, last):
        for column in range(events.waiting.shape[2]):
            events.waiting[lane, later, column] = events.waiting[lane, later + 1, column]
    space.lanes[reg.PENDING, lane] = float(last)
