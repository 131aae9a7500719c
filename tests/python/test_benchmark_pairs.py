"""bench/wide compares only runs whose cores were placed alike, and holds us to the best peer."""

from comparison.outcome import OURS, Outcome, Sample, compare
from comparison.row import Row
from comparison.rows import SIZES, all_rows
from comparison.runs import budget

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
