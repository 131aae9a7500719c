"""bench/wide compares only runs whose cores were placed alike, and holds us to the best peer."""

from dataclasses import replace

from comparison.outcome import OURS, Outcome, Sample, compare
from comparison.row import Mean, Row
from comparison.rows import SIZES, all_rows
from comparison.runs import budget
from comparison.tables import mean_line

NEAR, FAR = 100, 300


def near(rate: float, started: float = 0) -> Sample:
    return Sample(rate, started, NEAR, NEAR)


def far(rate: float, started: float = 0) -> Sample:
    return Sample(rate, started, FAR, FAR)


def outcome(ours: Sample, **peers: Sample) -> Outcome:
    row = Row("cpp/test", budget(1), dict.fromkeys(peers, budget(1)), target=1.5)
    return Outcome(row, {name: [sample] for name, sample in ({OURS: ours} | peers).items()})


def test_runs_pair_by_placement_before_time() -> None:
    found = compare([near(60, 0), far(20, 10)], [far(5, 1), near(30, 11)])
    assert found.ratios == {"near": [2], "far": [4]}


def test_a_run_pairs_once_and_with_the_closest() -> None:
    assert compare([near(60, 10)], [near(10, 0), near(30, 11)]).ratios == {"near": [2], "far": []}


def test_a_run_during_which_the_cores_moved_gives_no_verdict() -> None:
    moved = Sample(100, 0, NEAR, FAR)
    assert outcome(moved, peer=near(1)).verdict == "unpaired"
    assert outcome(moved, peer=moved).verdict == "unpaired"


def test_the_target_holds_against_the_best_peer() -> None:
    assert outcome(near(60), slow=near(10), fast=near(50)).verdict == "MISSED"
    assert outcome(near(60), slow=near(10), fast=near(30)).verdict == "met"


def test_no_two_rows_have_one_name() -> None:
    names = [row.name for row in all_rows(SIZES)]
    assert len(set(names)) == len(names)


def test_a_mean_is_geometric_and_of_times_over_the_best_peer() -> None:
    mean = Mean("both", 0.7)
    rows = [outcome(near(80), slow=near(1), fast=near(10)), outcome(near(10), peer=near(20))]
    rows = [replace(each, row=replace(each.row, mean=mean)) for each in rows]
    line = mean_line(mean, [*rows, outcome(near(1), peer=near(1000))])
    assert "0.50 times" in line
    assert line.endswith("2 rows; behind in 1. Target 0.70: met.")

    rows[0].failures["fastest"] = "it hung"
    assert "no mean" in mean_line(mean, rows)
