"""Samples the posterior with emcee, and bridges to its evidence.

Each chain is an ensemble. Its walkers move by differential evolution, and jump to draws from a
mixture that was fitted to the round before, which also carries them between modes.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import emcee
import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.analyses.binning import binned_objectives, holds_at
from heterocell.engine.mixtures.analyses.density import PosteriorDensity, unstated
from heterocell.engine.mixtures.analyses.stretch import named_widening
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import finite
from heterocell.engine.mixtures.search.multistart import search_block
from heterocell.schemas.fit_uses import Marginal
from heterocell.schemas.problems import InvalidInputError

CHAINS, MAX_SAMPLED = 4, 200
GOOD_RHAT = 1.01
Arrays = dict[str, np.ndarray]
# Steps of the warm-up, and of the longest round; the draws kept of each walker in a round.
_FIRST_STEPS, _MOST_STEPS, _KEPT = 150, 10_000, 150
_MOST_ROUNDS, _BRIDGE_DRAWS, _FITTED_DRAWS, _TAIL_DF = 6, 2000, 4000, 10
# Optima this far below the best can still hold some of the posterior.
_RIVAL = 5.0
# In log density, which spreads by about the root of half the number of parameters.
_STRAY = 3.0
# So many draws of each round are checked on all cells.
_CHECKED_DRAWS = 32


def check_size(parameters: int) -> None:
    if not 0 < parameters <= MAX_SAMPLED:
        raise InvalidInputError(
            f"fit: it has {parameters:,} free parameters, and sampling takes 1 to {MAX_SAMPLED}."
        )


class _Proposal:
    """A mixture of Student's t, whose tails cover those of the posterior."""

    def __init__(self, state: Arrays) -> None:
        self._weights, self._means, self._roots = state["weights"], state["means"], state["roots"]
        self._inverses = np.linalg.inv(self._roots)
        size = self._means.shape[1]
        heights = stats.multivariate_t(np.zeros(size), df=_TAIL_DF).logpdf(np.zeros(size))
        self._heights = heights + np.log(self._weights) - np.linalg.slogdet(self._roots)[1]

    @staticmethod
    def fitted(draws: Floats) -> Arrays:
        draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), _FITTED_DRAWS)).astype(int)]
        centre, spread = draws.mean(axis=0), draws.std(axis=0) + 1e-12
        scaled = (draws - centre) / spread
        with warnings.catch_warnings(action="ignore"):
            tried = [GaussianMixture(k, random_state=0, max_iter=30).fit(scaled) for k in (1, 2, 4)]
        # Draws repeat one another, so each counts for less than one.
        best = min(tried, key=lambda m: m.bic(scaled) + 2 * (m.bic(scaled) - m.aic(scaled)))
        roots = spread[:, None] * np.linalg.cholesky(best.covariances_)
        return {"weights": best.weights_, "means": centre + spread * best.means_, "roots": roots}

    def draw(self, count: int, random: Any) -> Floats:
        part = random.choice(len(self._weights), count, p=self._weights)
        scores = random.standard_normal((count, self._means.shape[1]))
        scores /= np.sqrt(random.chisquare(_TAIL_DF, (count, 1)) / _TAIL_DF)
        return np.asarray(self._means[part] + (scores @ self._roots.mT)[part, np.arange(count)])

    def log_density(self, u: Floats) -> Floats:
        squares = (((u - self._means[:, None]) @ self._inverses.mT) ** 2).sum(axis=2)
        tails = (_TAIL_DF + u.shape[1]) / 2 * np.log1p(squares / _TAIL_DF)
        return np.asarray(np.logaddexp.reduce(self._heights[:, None] - tails, axis=0))

    def __call__(self, walkers: Floats, random: Any) -> tuple[Floats, Floats]:
        drawn = self.draw(len(walkers), random)
        return drawn, self.log_density(walkers) - self.log_density(drawn)


@dataclass
class Summary:
    parameters: dict[str, Marginal]
    # By chain, step and walker.
    draws: dict[str, Floats]
    log_evidence: float | None
    log_evidence_se: float | None

    def falls_short(self, ess: int) -> list[str]:
        pairs = self.parameters.items()
        return [
            k for k, v in pairs if v.rhat is not None and (v.rhat > GOOD_RHAT or (v.ess or 0) < ess)
        ]


class PosteriorSampler:
    """Goes in rounds. The state between them is a set of arrays."""

    def __init__(self, fit: MixtureFit, seed: int, ess: int, widen: bool = True) -> None:
        check_size(fit.model.size)
        self._fit, self._seed, self._ess, self._density = (
            fit,
            seed,
            ess,
            PosteriorDensity(fit, widen),
        )
        self.is_widened = not self._density.stretch.is_identity
        self._has_evidence = not unstated(fit) and not self.is_widened
        self._stand_ins = binned_objectives(fit)
        factors = named_widening(fit) if widen else {}
        # What one replicate alone decides has no posterior beyond that replicate.
        self.unreplicated = [name for name, factor in factors.items() if math.isnan(factor)]
        if factors and all(
            name in self.unreplicated for name in self._density.quantities(fit.x[None])
        ):
            raise InvalidInputError(
                "fit: one replicate alone decides each of its parameters, so their uncertainty "
                "is unknown. Measure each condition in two or more replicates."
            )

    def begin(self) -> Arrays:
        """The first chains start at the fit, and the last at rival optima if there are any."""
        fit, density, random = self._fit, self._density, np.random.default_rng(self._seed)
        modes = [fit.optimum]
        for each in search_block(fit.model, self._seed, 0, fit.cancelled):
            rival = each.rank[:2] <= fit.optimum.rank[:2] and not any(map(each.matches, modes))
            if rival and fit.objective.values(each.x)[0] > fit.optimum.value - _RIVAL:
                modes += [each] if density.keeps_labels(each.x[None])[0] else []
        count, (root, _, steps) = max(24, 2 * fit.model.size + 2), fit.uncertainty.covariance
        walkers, height = [], partial(density, objective=self._stand_ins[0])
        for chain in range(CHAINS):
            x = modes[min(max(chain - max(CHAINS - len(modes), 1), 0), len(modes) - 1)].x
            moves = (root @ random.standard_normal((root.shape[1], count))).T
            moves += 0.1 * steps.clip(max=1) * random.standard_normal(moves.shape)
            moves = density.stretch.widened(moves)
            for _ in range(30):
                u = density.coordinates(x + moves) + 1e-9 * random.standard_normal(moves.shape)
                inside = (
                    x + moves == np.clip(x + moves, *fit.model.unknowns[:2])
                ) | fit.uncertainty.at_bound
                high = height(u) > height(density.coordinates(x)[None]) - 10 * len(x)
                lost = ~high | ~inside.all(axis=1)
                if not lost.any():
                    break
                moves[lost] *= -0.5
            walkers.append(u + 0.1 * fit.uncertainty.at_bound * random.standard_normal(u.shape))
        counts = {"round": np.array(0), "steps": np.array(_FIRST_STEPS), "stand_in": np.array(0)}
        return {"walkers": np.array(walkers), **counts}

    def run_chain(self, state: Arrays, chain: int) -> Arrays:
        walkers, steps = state["walkers"][chain], int(state["steps"])
        random = np.random.default_rng([self._seed, int(state["round"]), chain])
        proposal = _Proposal(state) if "roots" in state else None
        moves = [
            (emcee.moves.DEMove(), 1),
            *([(emcee.moves.MHMove(proposal), 2)] if proposal else []),
        ]
        density = partial(self._density, objective=self._stand_ins[int(state["stand_in"])])
        sampler = emcee.EnsembleSampler(*walkers.shape, density, moves=moves, vectorize=True)
        start = emcee.State(
            walkers, random_state=np.random.RandomState(random.integers(2**32)).get_state()
        )
        kept = min(steps, max(_KEPT, 4 * self._ess // len(walkers)))
        with np.errstate(invalid="ignore"):
            for _ in sampler.sample(
                start, iterations=kept, thin_by=steps // kept, skip_initial_state_check=True
            ):
                if self._fit.cancelled[0]:
                    return {}
        found = {"draws": sampler.get_chain()}
        found["walkers"] = _without_strays(found["draws"], sampler.get_log_prob(), random)
        if proposal and self._has_evidence:
            drawn = proposal.draw(_BRIDGE_DRAWS, random)
            own = proposal.log_density(found["draws"].reshape(-1, walkers.shape[1]))
            ratios = (
                sampler.get_log_prob().ravel() - own,
                density(drawn) - proposal.log_density(drawn),
            )
            found["evidence"] = np.array(_bridge(*ratios))
        return found

    def advance(self, state: Arrays, chains: Sequence[Arrays]) -> Arrays | Summary:
        """A round that falls short becomes the warm-up of a longer one.

        One whose stand-in does not hold is run again, on a finer one.
        """
        draws, number = np.array([each["draws"] for each in chains]), int(state["round"])
        steps, stand_in = int(state["steps"]), int(state["stand_in"])
        some = np.random.default_rng(number).choice(
            draws.reshape(-1, draws.shape[-1]), _CHECKED_DRAWS
        )
        read = self._density.stretch.narrowed(self._density.point(some)[0])
        if not holds_at(self._stand_ins[stand_in], self._fit, read):
            return {**state, "stand_in": np.array(stand_in + 1)}
        if number:
            summary = self._summary(draws, chains)
            if not summary.falls_short(self._ess) or number == _MOST_ROUNDS or steps == _MOST_STEPS:
                return summary
            least = min((each.ess for each in summary.parameters.values() if each.ess), default=1)
            steps = min(int(steps * min(max(1.3 * self._ess / least, 1.5), 3)), _MOST_STEPS)
        late = draws[:, draws.shape[1] // 2 :].reshape(-1, draws.shape[-1])
        counts = {"round": np.array(number + 1), "steps": np.array(steps)}
        walkers = np.array([each["walkers"] for each in chains])
        return {**state, "walkers": walkers, **counts, **_Proposal.fitted(late)}

    def whole(self) -> Summary:
        """All chains of all rounds, one after the other."""
        state: Arrays | Summary = self.begin()
        while not isinstance(state, Summary):
            chains = [self.run_chain(state, chain) for chain in range(CHAINS)]
            if self._fit.cancelled[0]:
                return Summary({}, {}, None, None)
            state = self.advance(state, chains)
        return state

    def _summary(self, u: Floats, chains: Sequence[Arrays]) -> Summary:
        flat = self._density.quantities(u.reshape(-1, u.shape[-1]))
        draws = {k: v.reshape(u.shape[:-1]) for k, v in flat.items() if k not in self.unreplicated}
        parameters = {name: _marginal(values) for name, values in draws.items()}
        if not self._has_evidence:
            return Summary(parameters, draws, None, None)
        each = np.array([chain["evidence"] for chain in chains]) + self._density.log_constant
        return Summary(parameters, draws, finite(each.mean()), finite(stats.sem(each)))


def _without_strays(draws: Floats, heights: Floats, random: np.random.Generator) -> Floats:
    """Where the next round starts. A walker that is still far out takes a recent draw's place."""
    walkers, half = draws[-1].copy(), len(draws) // 2
    lowest = np.median(heights[-1]) - _STRAY * (2 + math.sqrt(draws.shape[-1]))
    strays = heights[-1] < lowest
    walkers[strays] = random.choice(draws[half:][heights[half:] >= lowest], strays.sum())
    return np.asarray(walkers)


def _marginal(draws: Floats) -> Marginal:
    """R-hat compares the independent ensembles; the sample size follows each walker."""
    lower, upper = np.quantile(draws, [0.025, 0.975])
    by_walker = draws.transpose(0, 2, 1).reshape(-1, draws.shape[1])
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(draws.reshape(len(draws), -1), chain_axis=0, draw_axis=1)
        ess = array_stats.ess(by_walker, chain_axis=0, draw_axis=1)
        # An improper posterior can run off to the largest numbers.
        mean, sd = np.nan_to_num([draws.mean(), draws.std(ddof=1)])
    return Marginal(mean=mean, sd=sd, lower=lower, upper=upper, rhat=finite(rhat), ess=finite(ess))


def _bridge(on_posterior: Floats, on_proposal: Floats) -> float:
    """Meng and Wong's estimate, from log ratios of the two densities at draws from each."""
    sizes = math.log(len(on_posterior)), math.log(len(on_proposal))
    estimate = float(np.median(on_posterior))
    for _ in range(100):
        below, above = (
            np.logaddexp(sizes[0] + each, sizes[1] + estimate)
            for each in (on_posterior, on_proposal)
        )
        change = (
            special.logsumexp(on_proposal - above)
            - special.logsumexp(-below)
            + sizes[0]
            - sizes[1]
            - estimate
        )
        estimate += change
        if not abs(change) > 1e-8:
            break
    return estimate
