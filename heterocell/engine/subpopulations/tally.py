"""Counts the cells assigned to each subpopulation, and says why its fitted share differs."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints

# A difference is explained if it is at least this share of the cells, and more than one cell.
_NOTABLE = 0.005
# A cause is named if it makes up this much of the difference.
_NAMED = 0.25
_OVERLAP = (
    "subpopulations overlap, and a cell goes wholly to its likeliest one, while the fit counts it "
    "in each by its probability"
)
_CENSORED = "censored cells could belong to several subpopulations, and each goes wholly to one"
_TRUNCATED = "the fit also counts the cells that a gate or truncation kept out of the data"
_TIED = "the weight follows a formula, a number or other conditions, and not these cells alone"


def likeliest(shares: Floats) -> np.ndarray:
    """Return each row's place with the highest of `shares` (places, rows); their count for NaN."""
    best = np.full(shares.shape[1], -1.0)
    found = np.full(shares.shape[1], len(shares), dtype=np.uint8)
    for k, share in enumerate(shares):
        # Without a branch, which would be mispredicted in every other row.
        found += (share > best).view(np.uint8) * (np.uint8(k) - found)
        np.fmax(best, share, out=best)
    return found


class MembershipTally:
    """Sums of memberships by condition and subpopulation. Rows can be added in several lots."""

    def __init__(self, conditions: int, subpopulations: int, truncated: bool) -> None:
        self._truncated = truncated
        # By condition, whether censored, and subpopulation: the cells assigned, and those expected.
        self._assigned, self._expected = np.zeros((2, conditions, 2, subpopulations))

    def add(self, shares: Floats, condition: Ints, cells: Floats, censored: Bools) -> None:
        """Count rows with these memberships (subpopulations, rows), which leave out outliers."""
        stratum = 2 * condition + censored
        starts = np.flatnonzero(np.append(True, stratum[1:] != stratum[:-1]))
        places, chosen = np.divmod(stratum[starts], 2), likeliest(shares)
        for k, share in enumerate(shares):
            for sums, counted in ((self._assigned, chosen == k), (self._expected, share)):
                np.add.at(sums[..., k], places, np.add.reduceat(cells * counted, starts))

    def cells(self, condition: int) -> float:
        """Return the number of a condition's cells."""
        return float(self._assigned[condition].sum())

    def assigned_share(self, condition: int, label: int) -> float:
        """Return the share of a condition's cells whose likeliest subpopulation is this one."""
        return float(self._assigned[condition, :, label].sum() / max(self.cells(condition), 1))

    def difference(self, condition: int, label: int, fitted: float) -> str | None:
        """Return a sentence on why a fitted share is not the assigned one, or None if it is."""
        cells, assigned = max(self.cells(condition), 1), self.assigned_share(condition, label)
        if abs(fitted - assigned) < max(_NOTABLE, 1 / cells):
            return None
        expected = self._expected[condition, :, label] / cells
        exact, censored = expected - self._assigned[condition, :, label] / cells
        rest = _TRUNCATED if self._truncated else _TIED
        sizes = {_OVERLAP: abs(exact), _CENSORED: abs(censored), rest: abs(fitted - expected.sum())}
        causes = sorted(sizes, key=sizes.__getitem__, reverse=True)
        named = [each for each in causes if sizes[each] >= _NAMED * sum(sizes.values())]
        return (
            f"The fitted share is {fitted:.1%}, but {assigned:.1%} of the cells are assigned to "
            f"it, because {'; and because '.join(named)}."
        )
