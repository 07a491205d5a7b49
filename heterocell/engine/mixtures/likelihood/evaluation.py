"""The log-likelihood with its exact derivatives, in one compiled pass over the rows."""

import math

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.distributions.kernels import (
    FRACTION_ROWS,
    IMPOSSIBLE,
    MAX_OUTPUTS,
    MAX_SETUP,
)
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.likelihood import layout as at
from heterocell.engine.mixtures.likelihood.layout import (
    Mode,
    Scratch,
    Sums,
    Terms,
    Unknowns,
    Wiring,
)
from heterocell.engine.native.lanes import (
    Buffer,
    Lanes,
    Rows,
    call,
    lane_bits,
    lane_sum,
    larger,
    spread,
)
from heterocell.engine.native.machine import WIDTH, compiled, inner
from heterocell.schemas.observations import CensorType

# More cells than this in one interval support a spread by themselves: their likelihood has a limit,
# and they are no chance cluster.
_CROWD = 30.0
_MAX_FRACTION_STEPS = 20_000
_LEAST_WEIGHT = 1e-100
# A window's log mass, for each cell, beyond which dividing by it would leave only rounding.
_LARGEST_DIVISOR = 1e5
# In a continued fraction's state: the rows of its old denominator, and of its value.
_DENOMINATOR, _VALUE = 5, 8
# Rows of the scratch space, which the outputs of kernels and the sums follow.
_BOUNDS, _STATE = 0, 8
_ROW, _TEMPORARY = _STATE + 2 * FRACTION_ROWS, _STATE + 2 * FRACTION_ROWS + 3
_FIELDS = _TEMPORARY + 2
# A term has the outputs of its kernel, and the log of its weight.
_TERM = MAX_OUTPUTS + 1


def scratch_for(wiring: Wiring) -> Scratch:
    """Return the working memory that `evaluate` needs for a model."""
    fields, components = len(wiring.fields), len(wiring.offsets)
    rows = _FIELDS + 3 * fields + fields * (fields + 1) // 2
    rows += components * (at.GAUSS_NODES * _TERM + MAX_SETUP)
    inputs = wiring.slots.shape[1] + wiring.constants.shape[1]
    return Scratch(
        Buffer(rows),
        Buffer(inputs + fields + len(wiring.jacobian_entries) + len(wiring.hessian_entries)),
    )


@inner
def _log_probability(
    kernel: int, fraction: int, censor_type: int, fields: Rows, space: Rows, out: Rows
) -> None:
    """Write a family's log probability and its derivatives to `out`, for the bounds in `space`.

    The tails of the gamma and of Student's t first need their continued fraction iterated.
    """
    for side in range(2 if fraction and censor_type != CensorType.EXACT else 0):
        if censor_type == (CensorType.RIGHT if side else CensorType.LEFT):
            continue
        state, other = space + _STATE, space + _STATE + FRACTION_ROWS
        state[0] = space[_BOUNDS + side]
        for i in range(1, FRACTION_ROWS):
            state[i] = spread(1.0 if i in (_DENOMINATOR, _VALUE) else 0.0)
        for _ in range(_MAX_FRACTION_STEPS):
            call(fraction, state, fields, other)
            state, other = other, state
            if not lane_bits(state[FRACTION_ROWS - 1] > 0.0):
                break
        for order in range(3):
            space[_BOUNDS + 2 + 3 * side + order] = state[_VALUE + order]
    call(kernel, space + _BOUNDS, fields, out)


@compiled
def tabulate(
    kernel: int,
    setup: int,
    fraction: int,
    censor_type: int,
    first: Floats,
    second: Floats,
    which: Ints,
    out: Floats,
    space: Rows,
) -> None:
    """Run a kernel on each column of `first`, together with the column `which[i]` of `second`.

    `first` has the shape (inputs, len(which)), and `out` the shape (outputs, len(which)).
    """
    others = space + max(_ROW, len(first))
    prepared = others + len(second) if setup else others
    results = others + len(second) + MAX_SETUP
    # The column of `second` that all lanes hold, if there is one. It need not be set up again.
    held = -1
    for start in range(0, len(which), WIDTH):
        count = min(WIDTH, len(which) - start)
        for i in range(len(first)):
            for lane in range(count):
                space[i, lane] = first[i, start + lane]
            for lane in range(count, WIDTH):
                space[i, lane] = first[i, start]
        low = high = which[start]
        for lane in range(count):
            low, high = min(low, which[start + lane]), max(high, which[start + lane])
        if not low == high == held:
            for i in range(len(second)):
                for lane in range(WIDTH):
                    others[i, lane] = second[i, which[start + lane * (lane < count)]]
            if setup:
                call(setup, others, others, prepared)
            held = low if low == high else -1
        _log_probability(kernel, fraction, censor_type, prepared, space, results)
        for i in range(len(out)):
            for lane in range(count):
                out[i, start + lane] = results[i, lane]


def tabulation_space(inputs: int, outputs: int) -> Buffer:
    """Return the working memory that `tabulate` needs."""
    return Buffer(_ROW + inputs + MAX_SETUP + outputs)


@inner
def _elementary(kernel: int, x: Lanes, space: Rows) -> Lanes:
    """Return exp(x) or log(x) in every lane, whichever `kernel` computes."""
    space[_TEMPORARY] = x
    call(kernel, space + _TEMPORARY, space, space + _TEMPORARY + 1)
    return space[_TEMPORARY + 1]


@inner
def _add_factor(
    out: Rows, size: int, offset: int, share: Lanes, cells: Lanes, row: Rows, hessian: Rows
) -> None:
    """Add one factor of a term to its row's gradient, and to the Hessian's lower triangle."""
    place = 1 + size
    for i in range(size):
        row[offset + i] += share * out[1 + i]
        line = hessian + (offset + i) * (offset + i + 1) // 2 + offset
        for j in range(i + 1):
            line[j] += cells * out[place]
            place += 1


@inner
def _add_support(support: Floats, owner: int, cells: Lanes, most: float, space: Rows) -> None:
    """Add cells to those that a spread rests on, and keep track of its two heaviest rows.

    A row is taken to weigh `most` cells at most.
    """
    support[owner, 0] += lane_sum(cells)
    if lane_bits(cells > support[owner, 2]):
        space[_TEMPORARY] = cells
        for lane in range(WIDTH):
            mass = min(space[_TEMPORARY, lane], most)
            support[owner, 2] = max(support[owner, 2], min(mass, support[owner, 1]))
            support[owner, 1] = max(support[owner, 1], mass)


@inner
def _segment_log_likelihood(
    terms: Terms, index: int, offsets: Ints, owners: Ints, mode: int, support: Floats, space: Rows
) -> float:
    """Return the log-likelihood of one segment of rows, and add up its derivatives in `space`.

    A row's probability p is a sum of terms, one for each component at each Gauss node. Each term
    adds its share of p'/p to `row`, and of p''/p to the Hessian. Subtracting the outer product of
    `row` then gives the Hessian of log p.
    """
    segment = terms.segments[index]
    codes = terms.addresses
    first, last = segment[at.FIRST], segment[at.LAST]
    censor_type, factor = segment[at.CENSOR_TYPE], segment[at.FACTOR]
    nodes = segment[at.NODES]
    stop = segment[at.STOP]
    n_fields = offsets[-1]
    # The distribution of the censoring times, if there is one, follows the components.
    censoring = len(offsets) - 2
    fields = space + _FIELDS
    row, gradient = fields + n_fields, fields + 2 * n_fields
    hessian = gradient + n_fields
    outputs = hessian + n_fields * (n_fields + 1) // 2
    stride = len(offsets) * _TERM
    begin, end = offsets[first], n_fields if factor >= 0 else offsets[last]
    censoring_start, censoring_size = offsets[censoring] + 1, n_fields - offsets[censoring] - 1
    prepared = outputs + at.GAUSS_NODES * stride
    for k in range(first, last):
        if owners[k] != at.ABSENT:
            call(
                codes[k, at.SETUP + censor_type],
                fields + offsets[k] + 1,
                space,
                prepared + k * MAX_SETUP,
            )
    if factor >= 0:
        call(
            codes[censoring, at.SETUP + factor],
            fields + censoring_start,
            space,
            prepared + censoring * MAX_SETUP,
        )
    total = spread(0.0)
    for start in range(segment[at.START], stop, WIDTH):
        for lane in range(WIDTH):
            place = min(start + lane, stop - 1)
            space[_ROW, lane], space[_ROW + 1, lane] = terms.lower[place], terms.upper[place]
            space[_ROW + 2, lane] = terms.counts[place] if start + lane < stop else 0.0
        lower, upper, count = space[_ROW], space[_ROW + 1], space[_ROW + 2] * segment[at.SIGN]
        peak = spread(IMPOSSIBLE)
        for node in range(nodes):
            space[_BOUNDS], space[_BOUNDS + 1], common = lower, upper, spread(0.0)
            if nodes > 1:
                space[_BOUNDS] = space[_BOUNDS + 1] = (
                    lower + (upper - lower) * at.GAUSS_PLACES[node]
                )
                common = spread(at.GAUSS_LOG_WEIGHTS[node])
            if factor >= 0:
                out = outputs + node * stride + censoring * _TERM
                own = prepared + censoring * MAX_SETUP
                _log_probability(
                    codes[censoring, factor], codes[censoring, at.FRACTION], factor, own, space, out
                )
                common += out[0]
            for k in range(first, last):
                if owners[k] != at.ABSENT:
                    out = outputs + node * stride + k * _TERM
                    own = prepared + k * MAX_SETUP
                    _log_probability(
                        codes[k, censor_type], codes[k, at.FRACTION], censor_type, own, space, out
                    )
                    out[0] += common
                    peak = larger(peak, out[0] + outputs[k * _TERM + MAX_OUTPUTS])
        mass = spread(0.0)
        for node in range(nodes):
            for k in range(first, last):
                if owners[k] != at.ABSENT:
                    out = outputs + node * stride + k * _TERM
                    out[0] = _elementary(terms.exp, out[0] - peak, space)
                    mass += fields[offsets[k]] * out[0]
        total += count * (peak + _elementary(terms.log, mass, space))
        if mode == Mode.VALUE:
            continue
        inverse = 1.0 / mass
        for i in range(begin, end):
            row[i] = spread(0.0)
        for node in range(nodes):
            for k in range(first, last):
                if owners[k] == at.ABSENT:
                    continue
                out, offset = outputs + node * stride + k * _TERM, offsets[k]
                by_weight, size = out[0] * inverse, offsets[k + 1] - offset - 1
                share = by_weight * fields[offset]
                if mode == Mode.SUPPORT:
                    if segment[at.COUNTED] and owners[k] >= 0:
                        most = _CROWD if censor_type == CensorType.INTERVAL else math.inf
                        _add_support(support, owners[k], count * share, most, space)
                    continue
                row[offset] += by_weight
                _add_factor(out, size, offset + 1, share, count * share, row, hessian)
                for i in range(offset + 1, offset + 1 + size):
                    hessian[i * (i + 1) // 2 + offset] += count * by_weight * out[i - offset]
                if factor >= 0:
                    other = outputs + node * stride + censoring * _TERM
                    _add_factor(
                        other, censoring_size, censoring_start, share, count * share, row, hessian
                    )
                    for i in range(censoring_start, n_fields):
                        line, derivative = (
                            hessian + i * (i + 1) // 2 + offset,
                            other[1 + i - censoring_start],
                        )
                        line[0] += count * by_weight * derivative
                        for j in range(1, 1 + size):
                            line[j] += count * share * derivative * out[j]
        for i in range(begin, end if mode == Mode.DERIVATIVES else begin):
            weighted, line = count * row[i], hessian + i * (i + 1) // 2
            gradient[i] += weighted
            for j in range(begin, i + 1):
                line[j] -= weighted * row[j]
    return float(lane_sum(total))


@inner
def _group_log_likelihood(
    terms: Terms, place: int, offsets: Ints, owners: Ints, mode: int, sums: Sums, space: Rows
) -> float:
    """Return the log-likelihood of a group whose fields are in `space`.

    Its gradient and Hessian with respect to the fields are left in `sums`.
    """
    n = offsets[-1]
    gradient = space + _FIELDS + 2 * n
    hessian = gradient + n
    outputs = hessian + n * (n + 1) // 2
    for k in range(len(offsets) - 1):
        weight = space[_FIELDS + offsets[k], 0]
        outputs[k * _TERM + MAX_OUTPUTS] = spread(math.log(max(weight, _LEAST_WEIGHT)))
    for i in range(n + n * (n + 1) // 2 if mode == Mode.DERIVATIVES else 0):
        gradient[i] = spread(0.0)
    value = 0.0
    for index in range(terms.segment_starts[place], terms.segment_starts[place + 1]):
        part = _segment_log_likelihood(terms, index, offsets, owners, mode, sums.support, space)
        value += part if part < _LARGEST_DIVISOR * terms.cells[place] else -math.inf
    for i in range(n if mode == Mode.DERIVATIVES else 0):
        sums.by_field[i] = lane_sum(gradient[i])
        for j in range(i + 1):
            sums.by_fields[i, j] = sums.by_fields[j, i] = lane_sum(hessian[i * (i + 1) // 2 + j])
    return value


@inner
def _deviation(value: float, target: float, scale: int, unit: float) -> tuple[float, float]:
    """Return a field's distance from its target on its `Scale`, and the derivative of that.

    A field that is out of range gets a large distance, which leads back into range.
    """
    if scale == Scale.LINEAR:
        return (value - target) / unit, 1 / unit
    if value <= 0:
        return value / target - 1e3, 1e3 / target
    if scale == Scale.LOG:
        return math.log(value / target), 1 / value
    if value >= 1:
        return value + 1e3, 1e4
    return math.log(value * (1 - target) / ((1 - value) * target)), 1 / (value * (1 - value))


@inner
def evaluate(
    wiring: Wiring,
    unknowns: Unknowns,
    terms: Terms,
    span: Ints,
    x: Floats,
    mode: int,
    targets: Floats,
    sums: Sums,
    space: Rows,
    wired: Rows,
) -> float:
    """Return the log posterior, up to a constant, and leave its derivatives in `sums`.

    It covers the groups from span[2] up to span[3], as a function of x[span[0]:span[1]]. `targets`
    adds a penalty on the fields. It is empty, or has the shape (groups, fields, 2) and holds a
    value and a strength for each.
    """
    low, high = span[0], span[1]
    natural, scales = unknowns.natural, unknowns.scale
    gradient, curvature, rows = sums.gradient, sums.curvature, unknowns.row
    offsets, jacobian_entries, hessian_entries = (
        wiring.offsets,
        wiring.jacobian_entries,
        wiring.hessian_entries,
    )
    n_slots, n_fields = wiring.slots.shape[1], len(wiring.fields)
    constants = wired + n_slots
    fields = constants + wiring.constants.shape[1]
    jacobian, second_derivatives = fields + n_fields, fields + n_fields + len(jacobian_entries)
    derive = mode == Mode.DERIVATIVES or mode == Mode.TARGETS
    value = 0.0
    for p in range(low, high):
        natural[p] = math.exp(x[p]) if scales[p] == Scale.LOG else x[p]
        gradient[p] = sums.metric[p] = 0.0
        sums.support[p, 0] = sums.support[p, 1] = sums.support[p, 2] = 0.0
        for q in range(max(low, unknowns.first[p]), p + 1 if derive else 0):
            curvature[rows[p] + q] = 0.0
    for place in range(span[2], span[3]):
        lane, group = (place - span[2]) % WIDTH, terms.groups[place]
        if lane == 0:
            for ahead in range(WIDTH):
                other = terms.groups[min(place + ahead, span[3] - 1)]
                for s in range(n_slots):
                    wired[s, ahead] = natural[wiring.slots[other, s]]
                for s in range(wiring.constants.shape[1]):
                    constants[s, ahead] = wiring.constants[other, s]
            call(wiring.kernel, wired, constants, fields)
        owners, slots = wiring.owners[group], wiring.slots[group]
        for f in range(n_fields):
            field, scale = fields[f, lane], wiring.fields[f, 0]
            if scale == Scale.LOGIT and -1e-12 < field < 0:
                field = 0.0
            out_of_range = field <= 0 if scale == Scale.LOG else scale == Scale.LOGIT and field < 0
            if not math.isfinite(field) or (out_of_range and mode != Mode.TARGETS):
                return -math.inf
            space[_FIELDS + f] = spread(field)
            for other in range(n_fields if mode == Mode.TARGETS else 0):
                sums.by_field[other] = sums.by_fields[f, other] = 0.0
        if mode != Mode.TARGETS:
            value += _group_log_likelihood(terms, place, offsets, owners, mode, sums, space)
        for f in range(n_fields if len(targets) else 0):
            if targets[place, f, 1] > 0:
                unit = targets[place, wiring.fields[f, 1], 0] if wiring.fields[f, 1] >= 0 else 1.0
                deviation, derivative = _deviation(
                    fields[f, lane], targets[place, f, 0], wiring.fields[f, 0], unit
                )
                value -= 0.5 * targets[place, f, 1] * deviation * deviation
                sums.by_field[f] -= targets[place, f, 1] * deviation * derivative
                sums.by_fields[f, f] -= targets[place, f, 1] * derivative * derivative
        for i in range(len(jacobian_entries) if derive else 0):
            f, p, derivative = (
                jacobian_entries[i, 0],
                slots[jacobian_entries[i, 1]],
                jacobian[i, lane],
            )
            # Where a dose of 0 is raised to a power, the derivative comes out as 0 times infinity.
            if not (low <= p < high and math.isfinite(derivative) and derivative != 0):
                continue
            gradient[p] += sums.by_field[f] * derivative
            unit = fields[wiring.fields[f, 1], lane] if wiring.fields[f, 1] >= 0 else 0.5
            sums.metric[p] += terms.cells[place] * (derivative / max(abs(unit), 1e-300)) ** 2
            for j in range(len(jacobian_entries)):
                q = slots[jacobian_entries[j, 1]]
                if low <= q <= p and math.isfinite(jacobian[j, lane]):
                    curvature[rows[p] + q] -= (
                        derivative * sums.by_fields[f, jacobian_entries[j, 0]] * jacobian[j, lane]
                    )
        for i in range(len(hessian_entries) if mode == Mode.DERIVATIVES else 0):
            p, q = slots[hessian_entries[i, 1]], slots[hessian_entries[i, 2]]
            if low <= min(p, q) and max(p, q) < high and math.isfinite(second_derivatives[i, lane]):
                twice = 2.0 if p == q and hessian_entries[i, 1] != hessian_entries[i, 2] else 1.0
                change = twice * sums.by_field[hessian_entries[i, 0]] * second_derivatives[i, lane]
                curvature[rows[max(p, q)] + min(p, q)] -= change
    for p in range(low, high):
        mean, precision = unknowns.priors[p, 0], unknowns.priors[p, 1]
        if precision > 0 and unknowns.priors[p, 2]:
            deviation = math.log(natural[p]) - mean
            value -= 0.5 * precision * deviation * deviation + deviation
            gradient[p] -= (precision * deviation + 1) / natural[p]
            curvature[rows[p] + p] += (precision * (1 - deviation) - 1) / natural[p] ** 2
        elif precision > 0:
            value -= 0.5 * precision * (natural[p] - mean) ** 2
            gradient[p] -= precision * (natural[p] - mean)
            curvature[rows[p] + p] += precision
        chain_factor = natural[p] if scales[p] == Scale.LOG else 1.0
        for q in range(max(low, unknowns.first[p]), p + 1 if derive else 0):
            curvature[rows[p] + q] *= chain_factor * (natural[q] if scales[q] == Scale.LOG else 1.0)
        gradient[p] *= chain_factor
        sums.metric[p] = max(sums.metric[p] * chain_factor * chain_factor, unknowns.floor[p])
        if scales[p] == Scale.LOG and mode == Mode.DERIVATIVES:
            curvature[rows[p] + p] -= gradient[p]
    return value if value > 1e-10 * IMPOSSIBLE and value < math.inf else -math.inf
