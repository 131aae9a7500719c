"""Measures GPU memory between two processes on one GPU, each case against its yardstick.

scripts/test-gpu runs it. On the model of the driver it runs small sizes and prints no figure.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

from cases import MIB
from command_line import BUILD, changed_settings
from comparison.ucx import TESTS, run_perftest
from runners import RunError, json_lines, output_of

KIB = 1 << 10
MODEL_NAME = "Model GPU"
PATIENCE_SECONDS = 20
# A GPU is often borrowed, so once this much time has passed each row gets only one round.
HURRY_AFTER_SECONDS = 100
# While its peer copies 256 MiB, a side would otherwise fall asleep, and be woken late.
SPIN = "10ms"
FAILURES = (RunError, OSError, subprocess.TimeoutExpired)


@dataclass(frozen=True)
class Perf:
    """A run of `polyrail perf`, and the rail that must carry its bytes."""

    test: str
    size: int
    window: int = 1
    pages: int = 1
    rail: str = "cuda_ipc"
    memory: str = "cuda"
    cached: bool = True

    @property
    def sweep(self) -> "Perf":
        """This is equal for the runs that one process can take, one size after another."""
        return replace(self, size=0, rail=self.rails)

    @property
    def rails(self) -> str:
        return self.rail if self.rail.startswith("tcp") else "shm,cuda_ipc"


@dataclass(frozen=True)
class Copy:
    """A run of cuda_copy, which makes one call for each page."""

    size: int
    pages: int = 1


@dataclass(frozen=True)
class Ucx:
    """A run of ucx_perftest, with its default settings."""

    test: str
    size: int
    window: int


Run = Perf | Copy | Ucx


@dataclass(frozen=True)
class Row:
    case: str
    ours: Perf
    against: str
    yardstick: Run
    target: float
    unit: Literal["GB/s", "k/s", "us"] = "GB/s"

    def in_unit(self, bytes_per_second: float) -> float:
        transfers = bytes_per_second / self.ours.size
        figures = {"GB/s": bytes_per_second / 1e9, "k/s": transfers / 1e3, "us": 1e6 / transfers}
        return figures[self.unit]


def all_rows(large: int, pages: int) -> list[Row]:
    """The most telling come first. Against a plain copy, one transfer is in flight at a time."""

    def paged(name: str, size: int, target: float) -> Row:
        case, ours = f"100,000 shuffled pages of {name}", Perf("pages", size, pages=pages)
        return Row(case, ours, "one copy of as many bytes", Copy(size * pages), target)

    def beside_ucx(case: str, ours: Perf, target: float) -> Row:
        theirs = Ucx(ours.test, ours.size, ours.window)
        row = Row(case, ours, f"UCX {TESTS[ours.test]}", theirs, target)
        if ours.test == "latency":
            return replace(row, unit="us")
        return replace(row, unit="k/s") if ours.window > 1 else row

    largest_pages = paged("16 KiB", 16 * KIB, 0.8)
    stream, sends = Perf("bandwidth", large), Perf("bandwidth", 64 * KIB)
    staged = replace(stream, rail="tcp:lo")
    from_host = replace(staged, memory="malloc")
    one_copy = ("one copy in one process", Copy(large))
    return [
        largest_pages,
        paged("4 KiB", 4 * KIB, 0.8),
        paged("576 B", 576, 0.4),
        replace(
            largest_pages,
            against="one copy call a page",
            yardstick=Copy(16 * KIB, pages),
            target=10,
        ),
        beside_ucx("8 B messages, 64 in flight", Perf("bandwidth", 8, 64, rail="shm"), 2),
        beside_ucx("64 KiB messages, 64 in flight", Perf("bandwidth", 64 * KIB, 64), 2),
        beside_ucx("1 MiB messages, 64 in flight", Perf("bandwidth", MIB, 64), 2),
        beside_ucx("8 B writes, 64 in flight", Perf("write", 8, 64), 2),
        beside_ucx("64 KiB writes, 64 in flight", Perf("write", 64 * KIB, 64), 2),
        Row("256 MiB message, handle cached", stream, *one_copy, 0.95),
        beside_ucx("256 MiB message, handle cached", stream, 1),
        Row("256 MiB write, handle cached", Perf("write", large), *one_copy, 0.95),
        beside_ucx("8 B latency", Perf("latency", 8, rail="shm"), 1),
        beside_ucx("64 KiB latency", Perf("latency", 64 * KIB), 1),
        Row("repeated 64 KiB sends", sends, "no cache", replace(sends, cached=False), 10),
        Row("256 MiB staged over TCP", staged, "host memory", from_host, 0.9),
    ]


@dataclass
class Bench:
    """Keeps each run's rates in bytes per second, so that rows can share a run."""

    programs: Path
    ucx: Path | None
    real: bool
    rates: dict[Run, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[Run, str] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return 0.25 if self.real else 0.01

    @property
    def rounds(self) -> int:
        return 3 if self.real and time.monotonic() - self.started < HURRY_AFTER_SECONDS else 1

    def measure(self, rows: list[Row]) -> Iterator[Row]:
        """Yields each row once it is measured, or has failed.

        Starting takes longer than a run, so neighbours that differ only in size share a process.
        Their runs take turns, so that a change in the GPU's clock falls on all of them.
        """
        for _, neighbours in groupby(rows, lambda row: row.ours.sweep):
            group, done = list(neighbours), 0
            while done < self.rounds:
                done += 1
                live = [row for row in group if not self.error_of(row)]
                self._take(list(dict.fromkeys(row.ours for row in live)), done)
                for row in live:
                    self._take([row.yardstick], done)
            yield from group

    def error_of(self, row: Row) -> str | None:
        return self.errors.get(row.ours) or self.errors.get(row.yardstick)

    def _take(self, runs: Sequence[Run], samples: int) -> None:
        """Runs those that have fewer samples. A failure is that of the first without a result."""
        while runs := [r for r in runs if len(self.rates[r]) < samples and r not in self.errors]:
            waiting = list(runs)
            try:
                for rate in self._rates_of(runs):
                    self.rates[waiting.pop(0)].append(rate)
            except FAILURES as error:
                self.errors[waiting[0]] = str(error)

    def _rates_of(self, runs: Sequence[Run]) -> Iterator[float]:
        if isinstance(run := runs[0], Copy):
            command = [self.programs / "cuda_copy", run.size, run.pages, self.seconds]
            (result,) = json_lines(command, patience=PATIENCE_SECONDS)
            yield float(result["bytes_per_s"])
        elif isinstance(run, Ucx):
            yield self._ucx_perftest(run)
        else:
            yield from self._perf([run for run in runs if isinstance(run, Perf)])

    def _perf(self, runs: list[Perf]) -> Iterator[float]:
        first = runs[0]
        command: list[object] = [self.programs / "polyrail", "perf", first.test, "--json"]
        command += [f"--size={','.join(str(run.size) for run in runs)}", f"--window={first.window}"]
        command += [f"--rails={first.rails}", f"--memory={first.memory}"]
        command += [f"--seconds={self.seconds}"]
        if first.test == "pages":
            command.append(f"--pages={first.pages}")
        settings = {"POLYRAIL_SPIN": os.environ.get("POLYRAIL_SPIN", SPIN)}
        if not first.cached:
            settings["POLYRAIL_CUDA_HANDLES"] = "0"
        results = json_lines(command, settings, patience=PATIENCE_SECONDS)
        for run, result in zip(runs, results, strict=True):
            used = {rail["name"] for rail in result["rails"] if rail["bytes"]}
            if used != {run.rail}:
                raise RunError(f"it should use {run.rail}, but used {sorted(used)}")
            yield float(result["bytes_per_s"])

    def _ucx_perftest(self, run: Ucx) -> float:
        """It takes a count, not a time. The first is a low guess, and the others follow from it."""
        assert self.ucx
        latency = run.test == "latency"
        guess = 1 / ((2e-4 if latency else 2e-5) + run.size / 1e12)
        rate = self.rates[run][-1] / run.size if self.rates[run] else guess
        iterations = max(4, round(rate * self.seconds / (2 if latency else 1)))
        # UCX does not run on the model of the driver.
        options: list[object] = ["-m", "cuda" if self.real else "host", "-t", TESTS[run.test]]
        options += ["-s", run.size, "-O", run.window, "-n", iterations]
        options += ["-w", max(2, iterations // 4)]
        libraries = filter(None, [str(self.ucx / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        settings = {"LD_LIBRARY_PATH": ":".join(libraries)}
        program = self.ucx / "bin" / "ucx_perftest"
        return run.size * run_perftest(program, options, [], settings, PATIENCE_SECONDS)


def ucx_on_path() -> Path | None:
    """The prefix of the ucx_perftest on PATH, if that has its module for CUDA."""
    if not (program := shutil.which("ucx_perftest")):
        return None
    prefix = Path(program).resolve().parent.parent
    modules = (f"{folder}/ucx/libucx_perftest_cuda.so*" for folder in ("lib*", "lib/*"))
    return prefix if any(any(prefix.glob(module)) for module in modules) else None


def line(row: Row, bench: Bench) -> str:
    def figure(run: Run) -> str:
        values = [row.in_unit(rate) for rate in bench.rates[run]]
        spread = f"{min(values):.4g} to {max(values):.4g}" if len(values) > 1 else "one run"
        return f"{statistics.median(values):.4g} {row.unit} ({spread})"

    found = ["-", "-", "-", "FAILED" if bench.error_of(row) else "-"]
    if bench.real and not bench.error_of(row):
        ours, theirs = (statistics.median(bench.rates[run]) for run in (row.ours, row.yardstick))
        verdict = "met" if ours / theirs >= row.target else "MISSED"
        found = [figure(row.ours), figure(row.yardstick), f"{ours / theirs:.2f}", verdict]
    return f"| {' | '.join([row.case, row.against, f'{row.target:g}', *found])} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regex, for 'CASE | AGAINST'")
    parser.add_argument("--build", type=Path, default=BUILD / "release", help="holds bin/ and lib/")
    parser.add_argument("--ucx", type=Path, help="holds bin/ucx_perftest and lib/")
    options = parser.parse_args()

    changed_settings("POLYRAIL_", "UCX_", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING")
    programs = options.build / "bin"
    device = output_of([programs / "cuda_copy"], patience=PATIENCE_SECONDS).strip()
    bench = Bench(programs, options.ucx or ucx_on_path(), real=not device.startswith(MODEL_NAME))
    rows = all_rows(256 * MIB, 100_000) if bench.real else all_rows(MIB, 20)
    rows = [row for row in rows if re.search(options.rows, f"{row.case} | {row.against}")]
    if not rows:
        parser.error(f"no row matches '{options.rows}'")

    if bench.real:
        print(f"{device}: medians of {bench.rounds} runs of {bench.seconds} s,", end=" ")
        print(f"with POLYRAIL_SPIN={SPIN} unless set. A ratio above 1 is in our favour.")
    else:
        print("This is the model of the driver. Each case runs at a small size, for no figure.")
    if not bench.ucx and any(isinstance(row.yardstick, Ucx) for row in rows):
        print("UCX's rows are left out: no ucx_perftest with CUDA is on PATH, and no --ucx given.")
        rows = [row for row in rows if not isinstance(row.yardstick, Ucx)]
    print("\n| case | against | target | ours | its | ratio | |\n" + "|---" * 7 + "|", flush=True)
    for row in bench.measure(rows):
        print(line(row, bench), flush=True)
        if error := bench.error_of(row):
            print(error, file=sys.stderr, flush=True)
    return 1 if bench.errors else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (*FAILURES, re.error) as error:
        sys.exit(f"gpu.py: {error}")
