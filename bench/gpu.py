"""Measures GPU memory between two processes on one GPU, each case against its yardstick.

scripts/test-gpu runs it. On the model of the driver it runs small sizes and prints no figure.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from command_line import BUILD, changed_settings

MODEL_NAME = "Model GPU"
PATIENCE_SECONDS = 60
# While its peer copies 256 MiB, a side would otherwise fall asleep, and be woken late.
SPIN = "10ms"


class RunError(Exception):
    """A program failed, or measured something else than it was asked to."""


@dataclass(frozen=True)
class Run:
    """A command that prints one JSON object, and the rail that must have carried its bytes."""

    command: str
    rail: str = ""
    cached: bool = True

    def bytes_per_second(self, programs: Path) -> float:
        environment = {"POLYRAIL_SPIN": SPIN} | dict(os.environ)
        if not self.cached:
            environment["POLYRAIL_CUDA_HANDLES"] = "0"
        result = json.loads(output_of(programs, self.command, environment))
        used = {rail["name"] for rail in result.get("rails", []) if rail["bytes"]}
        if self.rail and used != {self.rail}:
            raise RunError(f"{self.command} should use {self.rail}, but used {sorted(used)}")
        return float(result["bytes_per_s"])


@dataclass(frozen=True)
class Row:
    case: str
    ours: Run
    against: str
    yardstick: Run
    target: float


def output_of(programs: Path, command: str, environment: dict[str, str] | None = None) -> str:
    program, *arguments = command.split()
    done = subprocess.run(
        [programs / program, *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode != 0:
        raise RunError(f"{command} failed")
    return done.stdout


def rows_for(large: str, pages: int, seconds: float) -> list[Row]:
    """One transfer is in flight at a time, as one copy is in the yardsticks."""

    def perf(test: str, rail: str = "cuda_ipc", memory: str = "cuda") -> Run:
        options = f"--rails {rail} --memory {memory} --window 1 --seconds {seconds} --json"
        return Run(f"polyrail perf {test} {options}", rail)

    stream = f"bandwidth --size {large}"
    one_copy = ("one copy in one process", Run(f"cuda_copy {large} 1 {seconds}"))
    each_page = ("one copy call a page", Run(f"cuda_copy 16K {pages} {seconds}"))
    paged = ("100,000 shuffled pages of 16 KiB", perf(f"pages --size 16K --pages {pages}"))
    sends = perf("bandwidth --size 64K")
    from_host = ("host memory", perf(stream, "tcp:lo", "malloc"))
    return [
        Row("256 MiB message, handle cached", perf(stream), *one_copy, 0.95),
        Row("256 MiB write, handle cached", perf(f"write --size {large}"), *one_copy, 0.95),
        Row(*paged, *one_copy, 0.8),
        Row(*paged, *each_page, 10),
        Row("repeated 64 KiB sends", sends, "no cache", replace(sends, cached=False), 10),
        Row("256 MiB staged over TCP", perf(stream, "tcp:lo"), *from_host, 0.9),
    ]


def measure(rows: list[Row], programs: Path, rounds: int) -> dict[Run, list[float]]:
    """The runs take turns, so that a change in the GPU's clock falls on all of them."""
    rates: dict[Run, list[float]] = {run: [] for row in rows for run in (row.ours, row.yardstick)}
    for _ in range(rounds):
        for run, found in rates.items():
            found.append(run.bytes_per_second(programs))
    return rates


def table(rows: list[Row], rates: dict[Run, list[float]], figures: bool) -> str:
    def rate(run: Run) -> str:
        low, high = min(rates[run]) / 1e9, max(rates[run]) / 1e9
        return f"{statistics.median(rates[run]) / 1e9:.4g} ({low:.4g} to {high:.4g})"

    lines = ["| case | against | target | GB/s | its GB/s | ratio | |", "|---" * 7 + "|"]
    for row in rows:
        ratio = statistics.median(rates[row.ours]) / statistics.median(rates[row.yardstick])
        verdict = "met" if ratio >= row.target else "MISSED"
        found = [rate(row.ours), rate(row.yardstick), f"{ratio:.2f}", verdict]
        cells = [row.case, row.against, f"{row.target:g}", *(found if figures else ["-"] * 4)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BUILD / "release", help="holds bin/ and lib/")
    programs = parser.parse_args().build / "bin"

    changed_settings("POLYRAIL_", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING")
    device = output_of(programs, "cuda_copy").strip()
    real = not device.startswith(MODEL_NAME)
    rows = rows_for("256M", 100_000, 1) if real else rows_for("1M", 20, 0.01)
    rates = measure(rows, programs, 3 if real else 1)
    if real:
        print(f"{device}: medians of 3 runs of 1 s, with POLYRAIL_SPIN={SPIN} unless set\n")
    else:
        print("This is the model of the driver. Each case ran, at a small size, for no figure.\n")
    print(table(rows, rates, figures=real))


if __name__ == "__main__":
    try:
        main()
    except (RunError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"gpu.py: {error}")
