import polars as pl
import pytest

from support import run_kind


def transformed(frames, **steps):
    datasets = {name: pl.DataFrame(frame) for name, frame in frames.items()}
    return run_kind({"kind": "transform", **steps}, datasets)[1]["dataset"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([166, 5], ["166.0", "none"], ["166.0", "5", "166.0", "none"]),
        (["166", "1.1"], ["166.0", "1.10"], ["166", "1.1", "166", "1.10"]),
        ([True, False], [0, 1], ["true", "false", "false", "true"]),
        (["007", "7"], ["7", "007"], ["007", "7", "7", "007"]),
    ],
)
def test_stack_gives_a_label_one_spelling(first, second, expected):
    frames = {"a": {"dose": first}, "b": {"dose": second}}
    stacked = transformed(frames, stack=[{"dataset": "a"}, {"dataset": "b"}])
    assert stacked["dose"].to_list() == expected


@pytest.mark.parametrize(
    ("own", "theirs"),
    [([166.0, 0.5], ["166.0", "0.50"]), (["166.0", "0.50"], [166.0, 0.5]), ([1, 0], [True, False])],
)
def test_join_matches_a_number_however_it_is_spelled(own, theirs):
    frames = {"a": {"dose": own}, "b": {"dose": theirs, "name": ["high", "low"]}}
    joined = transformed(frames, dataset="a", join={"dataset": "b", "on": ["dose"]})
    assert joined["name"].to_list() == ["high", "low"]


def test_where_takes_every_spelling_of_a_number():
    frames = {"a": {"dose": ["166", "166.0", "none", "16"]}}
    assert transformed(frames, dataset="a", where={"dose": 166})["dose"].to_list() == [
        "166",
        "166.0",
    ]
