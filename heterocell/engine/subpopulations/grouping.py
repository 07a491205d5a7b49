"""Groups the components that no condition tells apart, each group one kind of cell in all."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, pairwise, permutations, product

import numpy as np
from scipy import optimize

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.subpopulations.separation import DensityBetween, shift_in_shares
from heterocell.engine.subpopulations.shapes import ComponentSet, ConditionMixture

# A shift in shares is looked for among so many conditions, from the lowest to the highest.
_COMPARED = 5
_ROUNDS = 3
_FAR_NEARER = 1 / 3
_MOST_PLACES = 12
_Labelled = dict[int, ComponentSet]
"""One condition's parts, by the number of their subpopulation."""


def group_components(mixtures: Sequence[ConditionMixture]) -> Ints:
    """Return each component's subpopulation, as (conditions, components), or -1 if it is absent.

    Subpopulations are numbered from 0, and rise in the first column.
    """
    pooled = _pooled(mixtures)
    parts = [_peaks(each) for each in (*mixtures, *filter(None, [pooled]))]
    found = _matched(parts)
    while shifted := _clearest_shift(found, may_move=pooled is None):
        condition, whole, halves = shifted
        parts[condition] = [*(p for p in found[condition].values() if p is not whole), *halves]
        found = _matched(parts)
    labels = np.full((len(mixtures), len(mixtures[0].weights)), -1)
    for row, own in zip(labels, found, strict=False):
        for label, part in own.items():
            row[part.members] = label
    if pooled:
        labels = _commonest(labels, mixtures)
    return _renumbered(labels, mixtures)


def _pooled(mixtures: Sequence[ConditionMixture]) -> ConditionMixture | None:
    """Return the cells of all conditions as one mixture, if these share their components."""
    cells = np.array([each.cells * each.weights for each in mixtures])
    source = [mixtures[c] for c in cells.argmax(axis=0)]
    centres = np.array([each.centres[k] for k, each in enumerate(source)])
    covariances = np.array([each.covariances[k] for k, each in enumerate(source)])
    present = cells > 0
    shared = all(
        np.allclose(m.centres[p], centres[p], 1e-9, 0)
        for m, p in zip(mixtures, present, strict=True)
    )
    if not shared or present.sum(axis=0).max() < 2:
        return None

    def cdfs(members: list[int], direction: Floats, places: Floats) -> Floats:
        return np.vstack([source[k].cdfs([k], direction, places) for k in members])

    weights, first = cells.sum(axis=0) / cells.sum(), mixtures[0]
    limits = min(each.limits[0] for each in mixtures), max(each.limits[1] for each in mixtures)
    grids = [each.grid for each in mixtures if each.grid is not None]
    grid = np.unique(np.concatenate(grids)) if len(grids) == len(mixtures) else None
    return ConditionMixture(
        cells.sum(), weights, centres, covariances, cdfs, limits, first.alone, grid=grid
    )


def _peaks(mixture: ConditionMixture) -> list[ComponentSet]:
    """Merge components, those that overlap most first, until valleys or shoulders part them all."""
    alone = [each for each in mixture.components() if each.members[0] in mixture.alone]
    parts = [each for each in mixture.components() if each.members[0] not in mixture.alone]
    gap = cache(DensityBetween)
    while True:
        pairs = sorted(_neighbours(parts), key=lambda pair: -gap(*pair).overlap)
        joined = next((pair for pair in pairs if not gap(*pair).parts_them), None)
        if joined is None:
            return parts + alone
        parts = [*(each for each in parts if each not in joined), joined[0] | joined[1]]


def _neighbours(parts: list[ComponentSet]) -> Iterable[tuple[ComponentSet, ComponentSet]]:
    """Return the pairs of parts that may merge: in one column, only those next to each other."""
    if parts and len(parts[0].centre) == 1:
        return pairwise(sorted(parts, key=lambda part: part.centre[0]))
    return combinations(parts, 2)


def _matched(parts: Sequence[list[ComponentSet]]) -> list[_Labelled]:
    """Match each condition's parts to those of the conditions with the most, by their shapes."""
    count = max(map(len, parts))
    fullest = [own for own in parts if len(own) == count]
    first = max(fullest, key=lambda own: min(each.cells for each in own))
    unit = np.sqrt(sum(each.share * each.spreads**2 for each in first)) + 1e-300

    def shape(part: ComponentSet) -> Floats:
        return np.concatenate([part.centre / unit, part.spreads / unit])

    def assigned(own: list[ComponentSet]) -> tuple[float, _Labelled]:
        distances = ((np.array([shape(each) for each in own])[:, None] - typical) ** 2).sum(axis=2)
        chosen = optimize.linear_sum_assignment(distances)
        cost = distances[chosen] @ [each.share for each in own]
        return float(cost), dict(zip(chosen[1].tolist(), own, strict=True))

    def refined(own: list[ComponentSet]) -> _Labelled:
        cost, labelled = assigned(own)
        for other in sorted(_rearranged(own, count), key=lambda each: assigned(each)[0]):
            cheaper = assigned(other)[0] < cost
            if len(other) > len(own) and (cheaper or fills_a_gap(other[-2:], labelled)):
                return refined(other)
            if len(other) == len(own) and cheaper and DensityBetween(*other[-2:]).parts_them:
                return refined(other)
        return labelled

    def fills_a_gap(halves: list[ComponentSet], taken: _Labelled) -> bool:
        """Return whether the smaller half is far nearer to a missing subpopulation."""
        distances = ((shape(min(halves, key=lambda part: part.share)) - typical) ** 2).sum(axis=1)
        missing = np.delete(distances, list(taken))
        return bool(missing.min() < _FAR_NEARER**2 * distances[list(taken)].min())

    typical = np.array([shape(each) for each in first])
    for _ in range(_ROUNDS if len(fullest) > 1 else 0):
        labelled = [assigned(own)[1] for own in fullest]
        shapes = np.array([[shape(own[k]) for k in range(count)] for own in labelled])
        cells = np.array([[[own[k].cells] for k in range(count)] for own in labelled])
        typical = (shapes * cells).sum(axis=0) / cells.sum(axis=0)
    if count == 1 or len(parts) == 1:
        return [assigned(own)[1] for own in parts]
    found = [refined(own) for own in parts]
    return _by_place(found) or found


def _by_place(found: Sequence[_Labelled]) -> list[_Labelled] | None:
    """Return the parts labelled by where they lie, if no condition has every kind of cell.

    The signs are that one place has two labels, and that every place recurs in other company.
    Peaks that merely move from one condition to the next leave some place that does not.
    """
    places: list[ComponentSet] = []
    labels: set[tuple[int, int]] = set()
    placed: list[_Labelled] = [{} for _ in found]
    every = [(c, label, part) for c, own in enumerate(found) for label, part in own.items()]
    for c, label, part in sorted(every, key=lambda each: -each[2].cells):
        place = next((k for k, other in enumerate(places) if _coincide(part, other)), len(places))
        if place in placed[c] or place == _MOST_PLACES:
            return None
        if place == len(places):
            places.append(part)
        placed[c][place] = part
        labels.add((place, label))
    companies = {frozenset(own) for own in placed}
    recur = all(sum(k in each for each in companies) > 1 for k in range(len(places)))
    return placed if recur and max(map(len, found)) < len(places) < len(labels) else None


def _coincide(one: ComponentSet, other: ComponentSet) -> bool:
    """Return whether two parts lie within a standard deviation of each other in every column."""
    return bool((np.abs(one.centre - other.centre) <= (one.spreads + other.spreads) / 2).all())


def _rearranged(parts: list[ComponentSet], most: int) -> Iterator[list[ComponentSet]]:
    """Yield the parts with one cut in two, or with some of it given to another. Those come last.

    Other conditions can thus show where a part ends that has no clear end in its own.
    """
    for whole in parts:
        rest = [each for each in parts if each is not whole]
        for halves in whole.halves():
            if len(parts) < most:
                yield [*rest, *halves]
            for (kept, given), taker in product(permutations(halves), rest):
                if taker.members[0] not in taker.mixture.alone:
                    yield [*(each for each in rest if each is not taker), kept, taker | given]


def _clearest_shift(
    found: Sequence[_Labelled], may_move: bool
) -> tuple[int, ComponentSet, tuple[ComponentSet, ComponentSet]] | None:
    """Return a condition, its part and two halves of it, whose shares differ in another."""
    best, most = None, 0.0
    count = len({label for own in found for label in own})
    for label in range(count):
        having = [c for c, own in enumerate(found) if label in own]
        having.sort(key=lambda c: tuple(found[c][label].centre))
        # Only a cut in a condition that has every subpopulation adds one.
        divisible = [
            c for c in having if len(found[c][label].members) > 1 and len(found[c]) == count
        ]
        for c, other in product(_evenly(divisible), _evenly(having)):
            for halves in found[c][label].halves() if c != other else ():
                if (evidence := shift_in_shares(*halves, found[other][label], may_move)) > most:
                    best, most = (c, found[c][label], halves), evidence
    return best


def _evenly(conditions: list[int]) -> list[int]:
    places = np.linspace(0, len(conditions) - 1, min(len(conditions), _COMPARED))
    return [conditions[round(place)] for place in places]


def _commonest(labels: Ints, mixtures: Sequence[ConditionMixture]) -> Ints:
    """Give each component one label: its commonest in the conditions that have the most labels."""
    cells = np.array([each.cells * each.weights for each in mixtures])
    counts = np.array([len(set(row) - {-1}) for row in labels.tolist()])
    labels = labels.copy()
    for k in np.flatnonzero((labels >= 0).any(axis=0)):
        present = labels[:, k] >= 0
        voting = present & (counts == counts[present].max())
        labels[present, k] = np.bincount(labels[voting, k], cells[voting, k]).argmax()
    return labels


def _renumbered(labels: Ints, mixtures: Sequence[ConditionMixture]) -> Ints:
    """Number the labels that occur by their mean centre in the first column."""
    present = labels >= 0
    cells = np.array([each.cells * each.weights for each in mixtures])[present]
    centres = np.array([each.centres[:, 0] for each in mixtures])[present]
    codes = np.unique(labels[present], return_inverse=True)[1]
    means = np.bincount(codes, cells * centres) / np.bincount(codes, cells)
    numbered = labels.copy()
    numbered[present] = means.argsort(kind="stable").argsort()[codes]
    return numbered
