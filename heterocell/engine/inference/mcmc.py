"""Samples a posterior with emcee, and estimates its evidence by bridge sampling.

Each chain is an ensemble. Its walkers move by differential evolution (ter Braak 2006, Statistics
and Computing 16:239), and jump to draws from a proposal that was fitted to the round before, or at
first to the walkers. That also carries them between modes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from warnings import catch_warnings

import emcee
import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.density import PosteriorDensity
from heterocell.engine.statistics import finite
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_uses import Marginal
from heterocell.schemas.problems import InvalidInputError, quoted

CHAINS = 4
# As Vehtari et al. (2021, Bayesian Analysis 16:667) recommend.
GOOD_RHAT = 1.01
Arrays = dict[str, np.ndarray]
# The steps of the warm-up, the most of the round after it, and the most of any round.
_FIRST_STEPS, _SECOND_STEPS, _MOST_STEPS = 40, 150, 10_000
_MOST_ROUNDS = 7
# The round after the warm-up aims at this many times the effective sample size.
_MARGIN = 1.6
# The draws that are kept of each walker in a round, that bridge sampling takes from the proposal,
# and that the proposal is fitted to.
_KEPT = 150
_BRIDGE_DRAWS = 2000
_FITTED_DRAWS = 4000
# The degrees of freedom of the proposal.
_TAIL_DF = 10
# Optima this far below the best can still hold some of the posterior.
_RIVAL = 5.0
# How far below the median a walker has strayed, in log density. That spreads by about the root of
# half the number of parameters.
_STRAY = 3.0
# So many draws of each round are checked on the exact objective.
_CHECKED_DRAWS = 32


class _Proposal:
    """A mixture of Student's t, whose tails cover those of the posterior."""

    def __init__(self, state: Arrays) -> None:
        self._weights, self._means, self._roots = state["weights"], state["means"], state["roots"]
        self._inverses = np.linalg.inv(self._roots)
        size = self._means.shape[1]
        log_peak = stats.multivariate_t(np.zeros(size), df=_TAIL_DF).logpdf(np.zeros(size))
        self._log_peaks = log_peak + np.log(self._weights) - np.linalg.slogdet(self._roots)[1]

    @staticmethod
    def fitted(draws: Floats, most: int = 4) -> Arrays:
        """Return the state of a proposal that suits draws of shape (draws, parameters).

        It has one component, or twice as many for as long as that helps, up to `most`.
        """
        draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), _FITTED_DRAWS)).astype(int)]
        centre, spread = draws.mean(axis=0), draws.std(axis=0) + 1e-12
        scaled = (draws - centre) / spread
        least, count = np.inf, 1
        while count <= most:
            with catch_warnings(action="ignore"):
                model = GaussianMixture(count, random_state=0, max_iter=30).fit(scaled)
            # Draws repeat one another, so each counts for less than one.
            if (criterion := 3 * model.bic(scaled) - 2 * model.aic(scaled)) >= least:
                break
            best, least, count = model, criterion, 2 * count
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
        return np.asarray(np.logaddexp.reduce(self._log_peaks[:, None] - tails, axis=0))

    def __call__(self, walkers: Floats, random: Any) -> tuple[Floats, Floats]:
        drawn = self.draw(len(walkers), random)
        return drawn, self.log_density(walkers) - self.log_density(drawn)


@dataclass
class PosteriorSummary:
    """The draws of the last round, their marginals, and the evidence if there is one."""

    parameters: dict[str, Marginal]
    # By chain, step and walker.
    draws: dict[str, Floats]
    log_evidence: float | None
    log_evidence_se: float | None

    def unconverged(self, ess: int) -> list[str]:
        """Return the parameters whose R-hat is too high, or whose sample size is below `ess`."""
        pairs = self.parameters.items()
        return [
            k for k, v in pairs if v.rhat is not None and (v.rhat > GOOD_RHAT or (v.ess or 0) < ess)
        ]


class PosteriorSampler:
    """Samples in rounds until each parameter has an effective sample size of `ess`.

    The state between rounds is a set of arrays, so that each chain can run in another process.
    """

    def __init__(self, density: PosteriorDensity, seed: int, ess: int) -> None:
        self._density, self._fit = density, density.fit
        self._seed = seed
        self._ess = ess
        self._has_evidence = not self._fit.without_priors() and density.widening.is_identity
        self._approximations = density.approximations()
        alone = set(density.unreplicated)
        if alone and alone.issuperset(density.quantities(self._fit.x[None])):
            raise InvalidInputError(
                "fit: one replicate alone decides each of its parameters, so their uncertainty "
                "is unknown. Measure each condition in two or more replicates."
            )

    def begin(self) -> Arrays:
        """Return the first state. Chains start at the fit, and the last ones at rival optima."""
        fit, density = self._fit, self._density
        random = np.random.default_rng(self._seed)
        modes = [fit.optimum]
        for each in fit.other_optima(self._seed):
            rival = each.rank[:2] <= fit.optimum.rank[:2] and not any(map(each.matches, modes))
            if rival and fit.objective.values(each.x)[0] > fit.optimum.value - _RIVAL:
                modes += [each] if density.allows(each.x[None])[0] else []
        count = max(24, 2 * len(fit.x) + 2)
        root, _, steps = fit.uncertainty.covariance
        level = self._level(fit.x + (root @ random.standard_normal((root.shape[1], count))).T, 0)
        walkers = []
        log_density = partial(density, objective=self._approximations[level])
        for chain in range(CHAINS):
            x = modes[min(max(chain - max(CHAINS - len(modes), 1), 0), len(modes) - 1)].x
            moves = (root @ random.standard_normal((root.shape[1], count))).T
            moves += 0.1 * steps.clip(max=1) * random.standard_normal(moves.shape)
            moves = density.widening.widened(moves)
            for _ in range(30):
                u = density.coordinates(x + moves) + 1e-9 * random.standard_normal(moves.shape)
                inside = x + moves == np.clip(x + moves, fit.objective.lower, fit.objective.upper)
                high = log_density(u) > log_density(density.coordinates(x)[None]) - 10 * len(x)
                lost = ~high | ~(inside | fit.uncertainty.at_bound).all(axis=1)
                if not lost.any():
                    break
                moves[lost] *= -0.5
            walkers.append(u + 0.1 * fit.uncertainty.at_bound * random.standard_normal(u.shape))
        counts = {"round": np.array(0), "steps": np.array(_FIRST_STEPS), "level": np.array(level)}
        proposal = _Proposal.fitted(np.vstack(walkers), len(modes))
        return {"walkers": np.array(walkers), **counts, **proposal}

    def _level(self, x: Floats, first: int) -> int:
        """Return the first approximation, from this one on, that holds at some points."""
        return first + self._fit.first_holding(self._approximations[first:], x[:_CHECKED_DRAWS])

    def run_chain(self, state: Arrays, chain: int) -> Arrays:
        """Return one chain's draws of a round, or nothing if it was cancelled."""
        walkers = state["walkers"][chain]
        steps = int(state["steps"])
        random = np.random.default_rng([self._seed, int(state["round"]), chain])
        proposal = _Proposal(state)
        moves = [(emcee.moves.DEMove(), 1), (emcee.moves.MHMove(proposal), 2)]
        density = partial(self._density, objective=self._approximations[int(state["level"])])
        sampler = emcee.EnsembleSampler(*walkers.shape, density, moves=moves, vectorize=True)
        seeded = np.random.RandomState(random.integers(2**32))
        start = emcee.State(walkers, random_state=seeded.get_state())
        kept = min(steps, max(_KEPT, 4 * self._ess // len(walkers)))
        with np.errstate(invalid="ignore"):
            for _ in sampler.sample(
                start, iterations=kept, thin_by=steps // kept, skip_initial_state_check=True
            ):
                if self._fit.objective.cancelled[0]:
                    return {}
        found = {"draws": sampler.get_chain()}
        found["walkers"] = _without_strays(found["draws"], sampler.get_log_prob(), random)
        if state["round"] and self._has_evidence:
            drawn = proposal.draw(_BRIDGE_DRAWS, random)
            own = proposal.log_density(found["draws"].reshape(-1, walkers.shape[1]))
            on_proposal = density(drawn) - proposal.log_density(drawn)
            found["evidence"] = np.array(_bridge(sampler.get_log_prob().ravel() - own, on_proposal))
        return found

    def advance(self, state: Arrays, chains: Sequence[Arrays]) -> Arrays | PosteriorSummary:
        """Return the summary if the chains have converged, or else the state of a longer round.

        The round is rerun on a finer approximation if the one in use strays from the objective.
        """
        draws = np.array([each["draws"] for each in chains])
        number, steps, level = (int(state[key]) for key in ("round", "steps", "level"))
        pooled = draws.reshape(-1, draws.shape[-1])
        some = np.random.default_rng(number).choice(pooled, _CHECKED_DRAWS)
        read = self._density.widening.narrowed(self._density.point(some)[0])
        if (needed := self._level(read, level)) > level:
            return {**state, "level": np.array(needed)}
        if number:
            summary = self._summary(draws, chains)
            if not summary.unconverged(self._ess) or number == _MOST_ROUNDS or steps == _MOST_STEPS:
                return summary
            least = min((each.ess for each in summary.parameters.values() if each.ess), default=1)
            steps = min(int(steps * min(max(1.3 * self._ess / least, 1.5), 3)), _MOST_STEPS)
        else:
            # If jumps are accepted with a chance a, a draw is worth a / (2 - a) independent ones.
            moved = np.diff(draws, axis=1).any(axis=-1).mean()
            worth = CHAINS * draws.shape[2] * moved / (2 - moved)
            steps = int(np.clip(_MARGIN * self._ess / max(worth, 1), steps, _SECOND_STEPS))
        late = draws[:, draws.shape[1] // 2 :].reshape(-1, draws.shape[-1])
        counts = {"round": np.array(number + 1), "steps": np.array(steps)}
        walkers = np.array([each["walkers"] for each in chains])
        return {**state, "walkers": walkers, **counts, **_Proposal.fitted(late)}

    def run(self) -> PosteriorSummary:
        """Run all chains of all rounds in this process, and return the summary."""
        state: Arrays | PosteriorSummary = self.begin()
        while not isinstance(state, PosteriorSummary):
            chains = [self.run_chain(state, chain) for chain in range(CHAINS)]
            if self._fit.objective.cancelled[0]:
                return PosteriorSummary({}, {}, None, None)
            state = self.advance(state, chains)
        return state

    def warnings(self, summary: PosteriorSummary) -> list[Notice]:
        """Return the warnings that a summary calls for."""
        warnings = []
        if alone := self._density.unreplicated:
            message = (
                f"One replicate alone decides {quoted(alone)}, so it is left out. "
                "Measure two or more."
            )
            warnings.append(Notice(code="too_few_replicates", message=message))
        if short := summary.unconverged(self._ess):
            message = (
                f"For {quoted(short)}, R-hat is above {GOOD_RHAT} or the effective sample size "
                f"below {self._ess}. Priors or narrower bounds would help."
            )
            warnings.append(Notice(code="not_converged", message=message))
        if not self._density.widening.is_identity:
            message = (
                "The cells are not independent, so evidence has a meaning only between two fits. "
                "Run a comparison with bayes_factors."
            )
            warnings.append(Notice(code="no_evidence", message=message))
        elif names := self._fit.without_priors():
            message = (
                "Only log_evidence, which Bayes factors use, is missing. It needs a prior, or min "
                f"and max, in the fit for {quoted(names)}."
            )
            warnings.append(Notice(code="no_evidence", message=message))
        return warnings

    def _summary(self, u: Floats, chains: Sequence[Arrays]) -> PosteriorSummary:
        flat = self._density.quantities(self._density.point(u.reshape(-1, u.shape[-1]))[0])
        alone = self._density.unreplicated
        draws = {k: v.reshape(u.shape[:-1]) for k, v in flat.items() if k not in alone}
        parameters = {name: _marginal(values) for name, values in draws.items()}
        if not self._has_evidence:
            return PosteriorSummary(parameters, draws, None, None)
        each = np.array([chain["evidence"] for chain in chains]) + self._density.log_constant()
        return PosteriorSummary(parameters, draws, finite(each.mean()), finite(stats.sem(each)))


def _without_strays(draws: Floats, log_densities: Floats, random: np.random.Generator) -> Floats:
    """Return the last walkers, with a recent draw in the place of any that is still far out."""
    walkers = draws[-1].copy()
    half = len(draws) // 2
    lowest = np.median(log_densities[-1]) - _STRAY * (2 + math.sqrt(draws.shape[-1]))
    strays = log_densities[-1] < lowest
    walkers[strays] = random.choice(draws[half:][log_densities[half:] >= lowest], strays.sum())
    return np.asarray(walkers)


def _marginal(draws: Floats) -> Marginal:
    """Return the summary of draws of shape (chains, steps, walkers).

    R-hat compares the independent ensembles, and the effective sample size follows each walker.
    """
    lower, upper = np.quantile(draws, [0.025, 0.975])
    by_walker = draws.transpose(0, 2, 1).reshape(-1, draws.shape[1])
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(draws.reshape(len(draws), -1), chain_axis=0, draw_axis=1)
        ess = array_stats.ess(by_walker, chain_axis=0, draw_axis=1)
        # An improper posterior can run off to the largest numbers.
        mean, sd = np.nan_to_num([draws.mean(), draws.std(ddof=1)])
    return Marginal(mean=mean, sd=sd, lower=lower, upper=upper, rhat=finite(rhat), ess=finite(ess))


def _bridge(on_posterior: Floats, on_proposal: Floats) -> float:
    """Return the log evidence, from log ratios of the two densities at draws from each.

    This is the iteration of Meng and Wong (1996, Statistica Sinica 6:831).
    """
    sizes = math.log(len(on_posterior)), math.log(len(on_proposal))
    estimate = float(np.median(on_posterior))
    for _ in range(100):
        below, above = (
            np.logaddexp(sizes[0] + each, sizes[1] + estimate)
            for each in (on_posterior, on_proposal)
        )
        log_ratio = special.logsumexp(on_proposal - above) - special.logsumexp(-below)
        change = log_ratio + sizes[0] - sizes[1] - estimate
        estimate += change
        if not abs(change) > 1e-8:
            break
    return estimate
