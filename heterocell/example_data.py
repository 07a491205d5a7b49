"""Made-up files for the README and the guides, each drawn from a known truth."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

_CHANNELS = {"FSC-A": "", "SSC-A": "", "FITC-A": "GFP", "PE-A": "CD62L"}
_SPILLOVER = np.array([[1, 0.18], [0.03, 1]])
_RANGE = 262_144


def write_plate() -> None:
    """Write the FCS files `plate/*.fcs` and their `plate_map.csv` into the current folder.

    From 2% to 80% of the cells respond, with an EC50 of 3 nM and a Hill coefficient of 1.5.
    """
    random = np.random.default_rng(1)
    Path("plate").mkdir(exist_ok=True)
    wells = []
    for day, (row, ec50, gain) in enumerate([("A", 2.6, 0.95), ("B", 3, 1.05), ("C", 3.5, 1)], 1):
        for column, dose in enumerate([0, 0.3, 1, 3, 10, 100], 1):
            share = 0.02 + 0.78 * dose**1.5 / (ec50**1.5 + dose**1.5)
            kinds = random.choice(3, 1000, p=[0.2, 0.8 * (1 - share), 0.8 * share])
            # Debris, resting cells and responding cells, in each of the channels.
            medians = [[11e3, 7e3, 50, 100], [70e3, 33e3, 150, 9000], [70e3, 33e3, 70e3, 3000]]
            sigmas = [[0.45, 0.6, 0.5, 0.5], [0.18, 0.25, 0.3, 0.45], [0.18, 0.25, 0.8, 0.45]]
            events = random.lognormal(np.log(medians)[kinds], np.array(sigmas)[kinds])
            events[:, 2:] = gain * events[:, 2:] @ _SPILLOVER + random.normal(0, 80, (1000, 2))
            well = f"{row}{column:02}"
            Path("plate", f"Specimen_001_{well}.fcs").write_bytes(_fcs(events))
            wells.append((well, day, dose))
    pd.DataFrame(wells, columns=["well", "day", "dose"]).to_csv("plate_map.csv", index=False)


def _fcs(events: NDArray[np.float64]) -> bytes:
    """Return an FCS 3.0 file of the events, as detectors that saturate would record them."""
    data = events.clip(max=_RANGE - 1).astype("<f4").tobytes()
    text = f"/$BYTEORD/1,2,3,4/$DATATYPE/F/$MODE/L/$PAR/{len(_CHANNELS)}/$TOT/{len(events)}/"
    text += f"$SPILLOVER/2,FITC-A,PE-A,{','.join(map(str, _SPILLOVER.flat))}/"
    for n, (channel, stain) in enumerate(_CHANNELS.items(), 1):
        text += f"$P{n}N/{channel}/$P{n}S/{stain or channel}/$P{n}B/32/$P{n}E/0,0/$P{n}R/{_RANGE}/"
    start = 58 + len(text)
    offsets = (58, start - 1, start, start + len(data) - 1, 0, 0)
    return f"FCS3.0    {''.join(f'{each:8}' for each in offsets)}{text}".encode() + data


def write_tracks() -> None:
    """Write `tracks.csv`, a film of 30 hours with a row for each cell and frame.

    The share of resistant cells is 50% under the drug and 20% under the combination. The others die
    after a median of 10 hours under both, and their caspase reporter rises faster.
    """
    random = np.random.default_rng(1)
    frames = []
    for dish, treatment in enumerate(["drug"] * 3 + ["combination"] * 3, 1):
        delay = random.lognormal(0, 0.05)
        for track in range(1, 81):
            resists = random.random() < {"drug": 0.5, "combination": 0.2}[treatment]
            rise, level, area = random.lognormal(np.log([9 if resists else 20, 200, 250]), 0.35)
            death = np.inf if resists else delay * random.lognormal(np.log(10), 0.3)
            hours = np.arange(0, 30.5, 0.5)
            hours = hours[hours <= min(death + 1.5, random.exponential(70))]
            noise = random.standard_normal((3, len(hours)))
            columns = {
                "treatment": treatment,
                "dish": dish,
                "track": track,
                "hours": hours,
                "caspase": level + rise * np.minimum(hours, min(death, 8)) + 4 * noise[0],
                "dye": np.where(hours > death, 3000, 100) + 15 * noise[1],
                "area": area + 8 * noise[2],
            }
            frames.append(pd.DataFrame(columns)[(hours == 0) | (random.random(len(hours)) > 0.03)])
    table = pd.concat(frames, ignore_index=True).round(1)
    # Bright specks drift past a few living cells.
    table.loc[table[table["dye"] < 1000].sample(8, random_state=random).index, "dye"] = 65_535
    table.to_csv("tracks.csv", index=False)


def write_kinase() -> None:
    """Write `kinase.csv`: the active share of a kinase in 40 cells at each of two doses.

    `receptor` has a median of 1.5 and a CV of 0.4, `k_feedback` a median of 0.4 and a CV of 0.3,
    and `k_off` is 0.07 in all cells. The noise has a standard deviation of 0.02.
    """
    random = np.random.default_rng(1)
    minutes = np.array([2, 4, 6, 10, 15, 20, 30, 45, 60])

    def rates(_: float, state: NDArray[np.float64], on: float, k_feedback: float) -> list[float]:
        active, feedback = state
        off = 0.07 * (1 + feedback)
        return [on * (1 - active) - off * active, k_feedback * active - 0.02 * feedback]

    frames = []
    for dose in (0.2, 2):
        for track in range(1, 41):
            sigmas = np.sqrt(np.log1p(np.square([0.4, 0.3])))
            receptor, k_feedback = random.lognormal(np.log([1.5, 0.4]), sigmas)
            own = (0.3 * receptor * dose / (1 + dose), k_feedback)
            active = solve_ivp(rates, (0, 60), [0, 0], t_eval=minutes, args=own, rtol=1e-8).y[0]
            activity = active + random.normal(0, 0.02, len(minutes))
            columns = {"dose": dose, "track": track, "minutes": minutes, "activity": activity}
            frames.append(pd.DataFrame(columns)[random.random(len(minutes)) > 0.05])
    table = pd.concat(frames, ignore_index=True).round(3)
    table.loc[100, "activity"] = -999
    table.to_csv("kinase.csv", index=False)


def write_damage() -> None:
    """Write the model `damage.ant`, and `damage.csv` with the traces and fates of 200 cells.

    `repair` has a median of 0.1 in 40% of the cells and of 0.5 in the rest, with a CV of 0.2.
    `uptake` has a median of 2 and a CV of 0.2. A cell dies if its damage reaches 10 within a day.
    """
    model = "damage' = uptake * dose - repair * damage\n"
    Path("damage.ant").write_text(f"{model}damage = 0; dose = 1; uptake = 1; repair = 0.3\n")
    random = np.random.default_rng(1)
    medians = [np.full(200, 2), np.repeat([0.1, 0.5], [80, 120])]
    uptake, repair = random.lognormal(np.log(medians), np.sqrt(np.log1p(0.2**2)))[..., None]
    hours = np.array([1, 2, 4, 8, 24])
    damage = uptake / repair * -np.expm1(-repair * hours)
    columns = {
        "track": np.arange(1, 201).repeat(4),
        "hours": np.tile(hours[:-1], 200),
        "damage": (damage[:, :-1] * random.lognormal(0, 0.05, (200, 4))).ravel().round(2),
        "died": (damage[:, -1] >= 10).repeat(4),
    }
    pd.DataFrame(columns).to_csv("damage.csv", index=False)
