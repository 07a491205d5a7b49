"""The multistart of a mixture: starts from the data, then restarts in each condition."""

from collections.abc import Iterable, Sequence

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.multistart import count_starts, polish, polish_best
from heterocell.engine.inference.optimum import (
    SAME,
    Optimum,
    Points,
    distinct,
    optima,
    ranked,
)
from heterocell.engine.mixtures.likelihood.layout import GAUSS_NODES
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.specification import DECLARED
from heterocell.engine.mixtures.search.guesses import guesses, with_damping_floor
from heterocell.engine.mixtures.search.relocation import (
    BRIEF,
    SIGNIFICANT,
    THOROUGH,
    Effort,
    Relocation,
)
from heterocell.engine.mixtures.search.restarts import ConditionRestarts
from heterocell.engine.mixtures.search.seeds import Seeder, with_strengths
from heterocell.schemas.mixture_results import Starts
from heterocell.schemas.problems import InvalidInputError

# The most rounds of restarts of one optimum, and the most optima that are refined.
_MAX_ROUNDS = 8
_MOST_REFINED = 6
# A condition is restarted at most so often.
_MOST_ATTEMPTS = 4
# In choosing which optima to refine, a collapsed component costs this much log-likelihood.
_COLLAPSE_PENALTY = 10.0
# Above this many conditions, their own parameters and the shared ones are maximised in turns.
_MANY_CONDITIONS = 20
_MOST_TURNS = 8
_STEPS_IN_TURN = 3
# Gains in log-likelihood: too small to go on, and too small to search the conditions again.
_SETTLED = 0.01
_SMALL_MOVE = 1.0
_REFIT_STARTS = 12
# How far below the best on the thinned cells an optimum may be, and yet be the best on all.
_POLISH_MARGIN = 3.0
# Optima are first polished on fine bins if all cells are this many times as many rows.
_MUCH_FEWER = 4
# The most starts in a block, and how many evaluations of a row make another block worthwhile.
_BLOCK_STARTS = 64
_BLOCK_WORK = 400_000
# Where a pass takes fewer evaluations than this, twice the starts cost next to nothing.
_CHEAP_WORK = 3000
# Where it takes more than this in each condition, fewer restarts are tried.
_COSTLY_WORK = 30_000
# Up to this many rows, components are moved on all of them, since bins hide the tightest clusters.
_MOST_RELOCATED_ROWS = 5000


def row_work(model: MixtureModel) -> int:
    """Return about how many densities one pass over the thinned cells evaluates."""
    rows = len(model.sample.thinned) + 24 * len(model.sample.thinned.runs)
    slow = 4 if any(part.family.shape for part in model.spec.parts) else 1
    slow *= 2 * GAUSS_NODES if model.spec.request.censoring else 1
    return rows * len(model.spec.parts) * slow + 100_000 * bool(model.spec.request.ode)


def blocks_of_starts(model: MixtureModel) -> list[int]:
    """Return how many starts each block runs. Blocks can run in different processes."""
    guessed = {model.keys[p].name for p, s in enumerate(model.settings) if s.neutral is None}
    alternatives = int(model.present.sum(axis=1).max()) - 1
    each = 24 if len(model.present) == 1 and row_work(model) < _CHEAP_WORK else 12
    usual = min(4 + each * alternatives + 4 * len(guessed), _BLOCK_STARTS)
    starts = model.spec.request.starts or usual
    worthwhile = min(starts * row_work(model) // _BLOCK_WORK, starts // 8, 4) // 2 * 2
    count = max(1, worthwhile, -(-starts // _BLOCK_STARTS))
    return [len(part) for part in np.array_split(np.arange(starts), count)]


def _refines_last(model: MixtureModel, blocks: int) -> bool:
    """Return whether optima are refined after all blocks, as many conditions make it costly."""
    return blocks > 1 and len(model.present) > _MANY_CONDITIONS


class MixtureSearch:
    """Searches `objective`, whose cells may be a thinned copy of the `finer` ones."""

    def __init__(
        self, objective: MixtureObjective, finer: CellCounts, random: np.random.Generator
    ) -> None:
        self.model = model = objective.model
        self.objective = with_damping_floor(objective)
        self._judge = None
        if objective.cells is not finer and len(model.spec.parts) > 1:
            self._judge = MixtureObjective(model, finer, objective.cancelled, rough=True)
        self._binned = finer.can_be_binned(model.groups.condition)
        self._judged: dict[float, float] = {}
        self._seeder = Seeder(objective, random)
        self._random = random
        self._alternatives = int(model.present.sum(axis=1).max()) - 1
        self._variations = 3 * self._alternatives
        self._costly = row_work(model) > _COSTLY_WORK * len(model.present)

    def run(self, starts: int, block: int = 0, blocks: int = 1) -> list[Optimum]:
        """Return where each start ended, best first. The `blocks` share the work of refining."""
        objective, seeder = self.objective, self._seeder
        guessed_x = guesses(self.model, starts, self._random)
        targets = with_strengths(objective, seeder.fresh(starts, block == 0, pooling=True))
        x = objective.match_fields(guessed_x, targets)
        settings = self.model.settings
        stated = [p for p, s in enumerate(settings) if s.stated and s.stated.start is not None]
        # Some starts keep their guesses: the stated ones, and those that slices say little about.
        guessed = [p for p, s in enumerate(settings) if s.neutral is None]
        x[0, stated], x[3::4, guessed] = guessed_x[0, stated], guessed_x[3::4, guessed]
        if (self.model.home < 0).any():
            # Or else conditions that start badly would drag the shared parameters with them.
            x[::2] = objective.maximise(x[::2], _SETTLED, objective.spans).x
        found = ranked(self._maximised(x))
        if found[0].rank[:2] != (False, 0) and self._alternatives:
            lone = seeder.lone
            x = objective.match_fields(
                np.tile(x[0], (len(lone), 1)), with_strengths(objective, lone)
            )
            found = ranked([*found, *self._maximised(x)])[:starts]
        if _refines_last(self.model, blocks):
            return found
        return self.refined(found, max(1, (2 if self._costly else _MOST_REFINED) // blocks))

    def evaluated(self, points: Points) -> list[Optimum]:
        """Return the optima, with their values on the finer cells if the search is on a copy.

        In a copy, a few heavy rows that lie close together look like a subpopulation.
        """
        found = optima(points)
        for each in found:
            if self._judge and each.value > -np.inf:
                key = round(each.value, 2)
                if key not in self._judged:
                    self._judged[key] = float(self._judge.values(each.x)[0])
                each.value = self._judged[key]
        return found

    def _maximised(self, x: Floats) -> list[Optimum]:
        """Return the local optimum from each start, of shape (starts, parameters).

        Newton's method has one damping for all parameters, and among many conditions some always
        need a lot. So conditions and shared parameters then take turns, until a start stops rising
        or lags.
        """
        objective = self.objective
        if len(objective.spans) <= _MANY_CONDITIONS or self.model.separable:
            return self.evaluated(objective.maximise(x))
        x, values = x.copy(), np.full(len(x), -np.inf)
        active = np.arange(len(x))
        for _ in range(_MOST_TURNS):
            settled = objective.maximise(x[active], _SETTLED, objective.spans).x
            x[active], found, _ = objective.maximise(settled, steps=_STEPS_IN_TURN)
            with np.errstate(invalid="ignore"):
                gains, values[active] = found[:, 0] - values[active], found[:, 0]
                promising = values[active] + _MOST_TURNS * gains > values.max()
            active = active[promising & (gains > _SETTLED * len(objective.spans))]
        x = objective.maximise(x, spans=objective.spans, near=True).x
        return self.evaluated(objective.maximise(x, near=True, steps=2 * _STEPS_IN_TURN))

    def refined(self, found: list[Optimum], most: int) -> list[Optimum]:
        """Return the optima with up to `most` of them improved, stopping once two agree."""
        if not self._alternatives or found[0].value == -np.inf:
            return found
        done: list[tuple[Optimum, Optimum]] = []
        for each in sorted(found, key=lambda o: _COLLAPSE_PENALTY * len(o.collapsed) - o.value):
            if each.value == -np.inf or any(each.matches(before) for before, _ in done):
                continue
            done.append((each, self.improve(each, [after for _, after in done])))
            ends = ranked(next((b for a, b in done if a.matches(end)), end) for end in found)
            confirmed = sum(ends[0].matches(after) for _, after in done) > 1
            if confirmed or len(done) == most or 4 * sum(map(ends[0].matches, ends)) >= len(ends):
                break
        return ends

    def improve(
        self, best: Optimum, others: Sequence[Optimum] = (), conditions: Sequence[int] | None = None
    ) -> Optimum:
        """Return `best` improved by restarts of each condition, with shared parameters held.

        All parameters are then freed. `others` have been improved before, and their conditions
        serve as starts.
        """
        objective, seeder = self.objective, self._seeder
        chosen = np.arange(len(objective.spans))
        if conditions is not None:
            chosen = chosen[np.isin(objective.condition[objective.spans[:, 2]], conditions)]
        for _ in range(_MAX_ROUNDS if self._alternatives else 0):
            starts = self._best_by_condition(best.x, [each.x for each in others], chosen)[None]
            if conditions is None and not others and (self.model.home < 0).any():
                fields = self.model.fields(starts[0], objective.terms.groups)
                targets = with_strengths(
                    objective, seeder.varied(fields, seeder.fresh(self._variations))
                )
                varied = objective.match_fields(starts.repeat(len(targets), 0), targets)
                starts = np.vstack([starts, varied])
            found = self._maximised(starts)
            held = self.evaluated(objective.assess(starts[0]))[0]
            drifted = len(found[0].collapsed) > len(held.collapsed)
            if drifted:
                found += self.evaluated(objective.assess(polish(objective, held, SAME).x))
            better = ranked(found)[0]
            # Conditions need no second look if the shared parameters have hardly moved.
            settled = len(chosen) > 1 and not drifted and better.value < held.value + _SMALL_MOVE
            if settled or better.rank >= best.rank or any(map(better.matches, [best, *others])):
                return min(best, better, key=lambda each: each.rank)
            best = better
        return best

    def _best_by_condition(self, x: Floats, known: list[Floats], chosen: Ints) -> Floats:
        """Return x with each chosen condition restarted until its best optimum has recurred."""
        seeder = self._seeder
        restarts = ConditionRestarts(
            self.objective, seeder, x, self._judge if self._binned else None
        )
        earlier = [x, *(np.where(self.model.home >= 0, other, x) for other in known)]
        for attempt in range(1 if self._costly else _MOST_ATTEMPTS):
            if not len(chosen):
                break
            targets = [restarts.variations(self._variations)]
            targets += [] if attempt else [seeder.lone, seeder.hidden]
            starts = restarts.starts_like(np.concatenate(targets), chosen)
            restarts.run(np.vstack([*earlier, starts]), chosen, len(earlier))
            chosen, earlier = restarts.unsure(chosen), []
        return restarts.x


def _search_of(model: MixtureModel, seed: list[int], cancelled: Ints) -> MixtureSearch:
    objective = MixtureObjective(model, model.sample.thinned, cancelled, rough=True)
    return MixtureSearch(objective, model.sample.finely_binned, np.random.default_rng(seed))


def search_block(model: MixtureModel, seed: int, block: int, cancelled: Ints) -> list[Optimum]:
    """Return where the starts of one block ended, best first."""
    blocks = blocks_of_starts(model)
    return _search_of(model, [seed, block], cancelled).run(blocks[block], block, len(blocks))


def _relocated(
    exact: MixtureObjective,
    thinned: CellCounts,
    best: Optimum,
    others: list[Optimum],
    effort: Effort,
) -> Optimum:
    """Return a better optimum that moving components leads to, polished, or else `best` itself."""
    model = exact.model
    if len(model.present) > 1 or not 1 < model.present.sum() == len(model.spec.components):
        return best
    if model.spec.request.ode or best.value == -np.inf:
        return best
    small = len(exact.cells) <= _MOST_RELOCATED_ROWS or thinned is exact.cells
    objective = exact if small else MixtureObjective(model, thinned, exact.cancelled, rough=True)
    agreed = 2 * sum(map(others[0].matches, others)) > len(others)
    # Chance clusters would mislead `auto`, and there is no end to them around a trend.
    thorough = model.spec.request.components != "auto" and len(exact.terms.groups) == 1
    thorough &= small or (not agreed and exact.cells.can_be_binned(model.groups.condition))
    relocation = Relocation(objective, not small, effort if thorough else SIGNIFICANT)
    if (moved := relocation.improved(best.x, others)) is None:
        return best
    moved = polish(exact, moved)
    return moved if moved.rank < best.rank and not moved.matches(best) else best


def best_of_blocks(
    model: MixtureModel, found: Iterable[Optimum], seed: int, cancelled: Ints
) -> tuple[Optimum, Starts]:
    """Return the best of all blocks' optima, polished on all cells, and where the starts ended."""
    found = ranked(found)
    blocks = len(blocks_of_starts(model))
    if _refines_last(model, blocks):
        found = _search_of(model, [seed, blocks], cancelled).refined(found, 1)
    exact = MixtureObjective(model, model.sample.cells, cancelled)
    margin = 0 if exact.cells is model.sample.thinned else _POLISH_MARGIN
    if _MUCH_FEWER * len(model.sample.finely_binned) < len(exact.cells):
        # The steps along a ridge are then taken on few rows.
        fine = MixtureObjective(model, model.sample.finely_binned, cancelled)
        for each in distinct(found):
            if each.value > found[0].value - margin:
                each.x = polish(fine, each).x
    best, leading = polish_best(exact, found, margin)
    if -np.inf in (found[0].value, best.value):
        raise InvalidInputError(_no_start(model))
    moved = _relocated(exact, model.sample.thinned, best, found, THOROUGH)
    if moved is not best:
        # As after `MixtureSearch.refined`, the starts that led to an improvement have ended there.
        end = Optimum(moved.x, leading[0].value + moved.value - best.value, moved.collapsed)
        found = ranked(end if any(map(each.matches, leading)) else each for each in found)
        leading = [end]
        best = moved
    spikes = [each for each in found if len(each.collapsed) > len(best.collapsed)]
    if leading and (spikes := [each for each in spikes if each.value > leading[0].value]):
        # A spike gains much from a midpoint that it does not gain from the interval.
        fine = MixtureObjective(model, model.sample.finely_binned, cancelled)
        values = fine.values(np.array([each.x for each in (best, *spikes)]))
        for each, value in zip(spikes, values[1:].tolist(), strict=True):
            each.value = leading[0].value + value - values[0]
        found = ranked(found)
    return best, count_starts(found, leading, best)


def refit(
    exact: MixtureObjective,
    x: Floats,
    random: np.random.Generator,
    conditions: Sequence[int] | None = None,
) -> Optimum:
    """Return the optimum on other cells, from x and from new starts in `conditions` or in all."""
    model = exact.model
    thinned = exact.cells.thinned(model.groups.condition, model.groups.covariates.values())
    objective = exact
    if thinned is not exact.cells:
        objective = MixtureObjective(model, thinned, exact.cancelled, rough=True)
    points = objective.maximise(x)
    best = optima(points)[0]
    if model.present.sum(axis=1).max() > 1 or best.value == -np.inf:
        search = MixtureSearch(objective, exact.cells.finely_binned(model.groups.condition), random)
        best = search.evaluated(points)[0]
        if conditions is None or best.value == -np.inf:
            found = ranked([best, *search.run(_REFIT_STARTS)])
        else:
            found = [search.improve(best, conditions=conditions)]
        # A test is fair only if its drawn cells have chance clusters found in them too.
        return _relocated(exact, thinned, polish(exact, found[0]), found, BRIEF)
    return polish(exact, best)


def _no_start(model: MixtureModel) -> str:
    declared = any(key.owner == DECLARED for key in model.keys)
    remedy = "Give the parameters a start, or min and max." if declared else "Check the components."
    return (
        "At no start did every cell have a probability above 0. A formula may have no value, a "
        "spread may be negative, given weights may sum above 1, or no component may reach a "
        f"cell. {remedy}"
    )


def best_fit(model: MixtureModel, seed: int, cancelled: Ints) -> tuple[Optimum, Starts]:
    """Run all blocks in this process, and return the best optimum and where the starts ended."""
    blocks = range(len(blocks_of_starts(model)))
    found = [each for block in blocks for each in search_block(model, seed, block, cancelled)]
    return best_of_blocks(model, found, seed, cancelled)
