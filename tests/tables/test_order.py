"""The order of conditions, and the units of readouts."""

import pytest

from heterocell.engine.tables.order import in_order, natural_order
from heterocell.engine.tables.units import short_unit


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "0.5 nM", "500 nM", "2 uM", "10 µM", "1mM", "DMSO"],
        ["-10", "-2", "0", "1e-3", "0.25", "0,5", "2", "1,000"],
        ["30 s", "5 min", "90 min", "2 h", "24h", "3 days"],
        ["clone-2", "clone-10", "Mut", "wt"],
        ["50 ng/ml", "1 ug/ml"],
        [".25 uM", ".5 uM", "2 uM", "rep.5", "rep.10"],
        ["500 nm", "2 um", "10 UM", "50 µM", "1 mm"],
        ["50 ul", "1 mL"],
        ["A2", "A10", "B1"],
        ["1E4", "1E10", "2A1"],
    ],
)
def test_numbers_in_labels_rise_by_their_amounts(labels):
    turned = labels[1:] + labels[:1]
    assert sorted(turned, key=natural_order) == labels


def test_an_order_may_name_whole_conditions_or_their_parts():
    labels = ["ko/1", "ko/5", "wt/1", "wt/5"]
    assert in_order(labels, ["wt/5"]) == ["wt/5", "ko/1", "ko/5", "wt/1"]
    assert in_order(labels, ["wt"]) == ["wt/1", "wt/5", "ko/1", "ko/5"]
    assert in_order(labels, ["5"]) == ["ko/5", "ko/1", "wt/5", "wt/1"]


def test_a_models_units_are_written_as_in_a_paper():
    units = ["nanomole / litre", "minute", "micromole litre^-1 second^-1", "dimensionless"]
    assert list(map(short_unit, units)) == ["nM", "min", "µM s^-1", None]
