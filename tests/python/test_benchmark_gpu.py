"""bench/gpu.py lets its runs take turns, and a failure costs only the rows that need that run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu import Bench, Copy, Perf, Row, Run, line
from runners import RunError


class Scripted(Bench):
    """Notes the runs of each process. Ours are twice as fast as any other."""

    def __init__(self, broken: Run | None = None) -> None:
        super().__init__(Path(), None, real=True)
        self.broken = broken
        self.processes: list[list[Run]] = []

    def _rates_of(self, runs: Sequence[Run]) -> Iterator[float]:
        self.processes.append(list(runs))
        for run in runs:
            if run == self.broken:
                raise RunError("broken")
            yield 2e9 if isinstance(run, Perf) else 1e9


SMALL, LARGE, OTHER = Perf("write", 8), Perf("write", 64), Perf("bandwidth", 64)
ROWS = [Row("case", ours, "a copy", Copy(ours.size), 2) for ours in (SMALL, LARGE, OTHER)]


def test_sizes_share_a_process_and_rows_share_a_yardstick() -> None:
    bench = Scripted()
    assert list(bench.measure(ROWS)) == ROWS
    assert bench.processes == 3 * [[SMALL, LARGE], [Copy(8)], [Copy(64)]] + 3 * [[OTHER]]


def test_the_other_rows_go_on_after_a_failure() -> None:
    for broken in (SMALL, Copy(8)):
        bench = Scripted(broken)
        verdicts = [line(row, bench).split()[-2] for row in bench.measure(ROWS)]
        assert verdicts == ["FAILED", "met", "met"]
