"""Runs the rows in shuffled rounds, and measures the placement before and after each run."""

import random
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from command_line import show_progress
from runners import RunError

from comparison import runs
from comparison.outcome import BASELINE, OURS, Outcome, Sample
from comparison.row import Rig, Run

PROBE_SECONDS = 0.003


def sample(run: Run, rig: Rig) -> Sample:
    probe = runs.bare("flag", 8)(replace(rig, seconds=PROBE_SECONDS))
    timer = run(rig)
    before, started = 1e9 / probe(), time.monotonic()
    rate = timer()
    return Sample(rate, started, before, 1e9 / probe())


def visit(outcome: Outcome, rig: Rig, baseline: Path | None) -> None:
    """Runs each of a row's contenders once. One that fails sits out, so the rest still count."""
    row = outcome.row
    turns = [(OURS, row.ours, rig), *((name, run, rig) for name, run in row.peers.items())]
    if baseline:
        turns.append((BASELINE, row.ours, replace(rig, build=baseline)))
    random.shuffle(turns)
    for name, run, its_rig in turns:
        if name in outcome.failures:
            continue
        try:
            taken = sample(run, its_rig)
        except (RunError, OSError, subprocess.TimeoutExpired) as error:
            outcome.failures[name] = str(error)
        else:
            outcome.samples.setdefault(name, []).append(taken)


def play_round(title: str, group: list[Outcome], rig: Rig, baseline: Path | None) -> list[str]:
    """Gives the failure of a job that several rows shared, if one ended badly."""
    try:
        with rig.for_round:
            for outcome in random.sample(group, len(group)):
                show_progress(f"{title}: {outcome.row.name}")
                visit(outcome, rig, baseline)
    except RunError as error:
        return [f"{title}: {error}"]
    return []


def measure(outcomes: list[Outcome], rig: Rig, rounds: int, baseline: Path | None) -> list[str]:
    """Fills in the outcomes, and gives what failed.

    Each round visits many rows, so that a slow spell of the machine spoils none wholly.
    """
    failures = []
    together = [outcome for outcome in outcomes if not outcome.row.alone]
    for group in [together, *([outcome] for outcome in outcomes if outcome.row.alone)]:
        with rig.for_all_rounds:
            for number in range(1, rounds + 1):
                failures += play_round(f"round {number} of {rounds}", group, rig, baseline)
    show_progress("")
    for outcome in outcomes:
        failures += [f"{outcome.row.name}, {who}: {why}" for who, why in outcome.failures.items()]
    return failures
