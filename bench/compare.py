#!/usr/bin/env python3
"""Compares polyrail with UCX and the bare mechanisms. bench/run sets up what this needs.

Where the host places two cores can change latency threefold from one run to the next. So the tools
take turns in short runs, and each verdict rests on the median of the ratios within a round.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import report
from cases import (
    FALL_BACK_CASES,
    MESSAGE_CASES,
    ONE_SIDED_CASES,
    SWEEP_SIZES,
    SWEEPS,
    Case,
    Outcome,
    Tool,
    sweep,
)
from command_line import BUILD, case_names, changed_settings, show_progress, size_list
from runners import RunError, Runner

TARGETS = [*(case.name for case in MESSAGE_CASES), "footprint"]
ONE_SIDED = [*(case.name for case in ONE_SIDED_CASES), "posting"]
FALL_BACK = [case.name for case in FALL_BACK_CASES]
EVERYTHING = [*TARGETS, *ONE_SIDED, *FALL_BACK, "matching", "scale", *SWEEPS]
GROUPS = {
    "targets": TARGETS,
    "one-sided": ONE_SIDED,
    "fall-back": FALL_BACK,
    "sweep": list(SWEEPS),
    "all": EVERYTHING,
}


def cpu_pair(text: str) -> tuple[int, int]:
    first, second = map(int, text.split(","))
    return first, second


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"cases: {', '.join(EVERYTHING)}. 'targets' is all up to footprint, 'one-sided' is "
        "the rest up to posting, 'fall-back' and 'sweep' are all that begin so, and 'all' is "
        "everything.",
    )
    add = parser.add_argument
    names = partial(case_names, GROUPS)
    add("--cases", type=names, default="targets", help="a list of cases [targets]")
    add("--rounds", type=int, default=9, help="runs of each tool on each case [9]")
    add("--seconds", type=float, default=0.25, help="the length of one run [0.25]")
    add("--sizes", type=size_list, default=SWEEP_SIZES, help="for the sweeps [8,16,...,64M]")
    add("--cpus", type=cpu_pair, default="0,1", help="the two CPUs to pin to [0,1]")
    add("--build", type=Path, default=BUILD / "release", help="a build tree [build/release]")
    add("--ucx", type=Path, default=BUILD / "ucx", help="where UCX is installed [build/ucx]")
    add("--json", type=Path, help="write every round's figures to this file")
    add("--plot", type=Path, help="draw the sweeps in this .svg or .png file")
    arguments = parser.parse_args()

    if min(arguments.rounds, arguments.seconds, *arguments.sizes) <= 0:
        parser.error("--rounds, --seconds and --sizes must be above 0")
    if arguments.plot and not SWEEPS.keys() & arguments.cases:
        parser.error("--plot draws the sweeps, so add 'sweep' to --cases")
    if arguments.plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib, which bench/run installs")
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        parser.error("this needs a network namespace with only loopback, which bench/run makes")
    return arguments


def interleave(runner: Runner, cases: list[Case], rounds: int) -> list[Outcome]:
    """Each round visits every case, so that a slow spell of the machine spoils none wholly."""
    tools: dict[Case, list[Tool]] = {case: ["polyrail", *case.rivals] for case in cases}
    outcomes = [Outcome(case, {tool: [] for tool in tools[case]}) for case in cases]
    for number in range(rounds):
        for outcome in outcomes:
            case = outcome.case
            show_progress(f"round {number + 1} of {rounds}: {case.name}, {case.size} B")
            first = number % len(tools[case])  # no tool always goes first
            for tool in tools[case][first:] + tools[case][:first]:
                outcome.rates[tool].append(runner.rate(tool, case))
    show_progress("")
    return outcomes


def compare(arguments: argparse.Namespace) -> None:
    runner = Runner(
        programs=arguments.build / "bin",
        ucx_perftest=arguments.ucx / "bin" / "ucx_perftest",
        cpus=arguments.cpus,
        seconds=arguments.seconds,
    )
    settings = changed_settings("POLYRAIL_", "UCX_")
    results: dict[str, Any] = {"seconds": runner.seconds, "cpus": runner.cpus, "settings": settings}

    known = MESSAGE_CASES + ONE_SIDED_CASES + FALL_BACK_CASES
    cases = [case for case in known if case.name in arguments.cases]
    outcomes = interleave(runner, cases, arguments.rounds)
    if outcomes:
        print(report.comparison_table(outcomes), end="\n\n", flush=True)

    if "footprint" in arguments.cases:
        lines = runner.json_lines("footprint")
        results["footprint"] = {line["name"]: line["value"] for line in lines}
        print(report.footprint_table(results["footprint"]), end="\n\n", flush=True)

    if "posting" in arguments.cases:
        results["posting"] = runner.json_lines("posting", runner.cpu_list)
        print(report.posting_table(results["posting"]), end="\n\n", flush=True)

    if "matching" in arguments.cases:
        results["matching"] = runner.json_lines("matching")
        print(report.matching_table(results["matching"]), end="\n\n", flush=True)

    if "scale" in arguments.cases:
        results["scale"] = {line["name"]: line["value"] for line in runner.json_lines("scale")}
        print(report.scale_table(results["scale"]), end="\n\n", flush=True)

    sweeps = []
    for name in SWEEPS:
        if name in arguments.cases:
            swept = interleave(runner, sweep(name, arguments.sizes), arguments.rounds)
            print(report.comparison_table(swept))
            print(report.sweep_summary(swept), end="\n\n", flush=True)
            sweeps.append(swept)
            outcomes += swept

    if arguments.json:
        results["cases"] = [report.as_json(outcome) for outcome in outcomes]
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    if arguments.plot:
        from plot import plot_sweeps  # here, because only a plot needs matplotlib

        plot_sweeps(sweeps, arguments.plot)


if __name__ == "__main__":
    try:
        compare(parse_arguments())
    except (RunError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"compare.py: {error}")
