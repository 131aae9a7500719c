"""Times transfers of host memory from Python, on polyrail, NIXL, Mooncake and Gloo.

They take turns, and each verdict rests on the median of the ratios within a round. Every transfer
has page lists of its own, and all its bytes are checked afterwards. 'c++' is `polyrail perf write`.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import cases
import report
from command_line import BUILD, case_names, changed_settings, show_progress
from runners import RunError, Runner

from python.cases import CALL_TARGET_NS, CASES, NATIVE_TARGET, Case, contenders

NAMES = [*CASES, "calls"]
GROUPS = {word: [name for name in NAMES if word in name] for word in ("local", "tcp")}
GROUPS["all"] = NAMES
NATIVE = "c++"

# Each contender's bytes per second, round by round.
Rates = dict[str, list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run-python",
        description=__doc__,
        epilog=f"cases: {', '.join(NAMES)}. 'local' and 'tcp' are all that end so.",
    )
    add = parser.add_argument
    add("--cases", type=partial(case_names, GROUPS), default="all", help="a list of cases [all]")
    add("--rounds", type=int, default=7, help="turns of each library on each case [7]")
    add("--seconds", type=float, default=0.2, help="a turn's least time in transfers [0.2]")
    add("--shrink", type=int, default=1, help="a trial with so many times fewer bytes [1]")
    add("--json", type=Path, help="write every round's figures to this file")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds) <= 0 or not 1 <= arguments.shrink <= 1024:
        parser.error("--rounds and --seconds must be above 0, and --shrink from 1 to 1024")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two CPUs")
    return arguments


def shrunk(case: Case, factor: int) -> Case:
    if case.pages > 1:
        return replace(case, pages=case.pages // factor)
    return replace(case, page_bytes=case.page_bytes // factor // 8 * 8)


def interleave(case: Case, arguments: argparse.Namespace) -> Rates:
    from python.pair import start_pair  # here, so that --help needs nothing installed

    first, second, *_ = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        turns: dict[str, Callable[[int], float]] = {}
        for contender in contenders(case):
            show_progress(f"{case.name}: starting {contender.name}")
            pair = stack.enter_context(start_pair(case, contender, (first, second)))
            turns[contender.name] = partial(pair.rate, arguments.seconds)
        if case.pages == 1:
            native = Runner(BUILD / "release" / "bin", Path(), (first, second), arguments.seconds)
            write = cases.Case(case.name, case.rail, "write", case.bytes)
            turns[NATIVE] = lambda _: native.rate("polyrail", write) * case.bytes

        names = list(turns)
        rates: Rates = {name: [] for name in names}
        for number in range(arguments.rounds):
            for turn in range(len(names)):
                name = names[(number + turn) % len(names)]  # none always goes first
                show_progress(f"{case.name}: round {number + 1} of {arguments.rounds}, {name}")
                rates[name].append(turns[name](number))
    show_progress("")
    return rates


def transfer_table(outcomes: dict[Case, Rates]) -> str:
    rows = [["case", "", "GB/s", "polyrail over it", "range", "target", "verdict"]]
    for case, rates in outcomes.items():
        for name, theirs in rates.items():
            row = [case.name if name == "polyrail" else "", name, f"{median(theirs) / 1e9:.3f}"]
            if not name.startswith("polyrail"):
                ratios = [a / b for a, b in zip(rates["polyrail"], theirs, strict=True)]
                target = NATIVE_TARGET if name == NATIVE else case.target
                row += [f"{median(ratios):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"]
                row += [f">= {target}", report.verdict(met=median(ratios) >= target)]
            rows.append(row + [""] * (len(rows[0]) - len(row)))
    return report.table(rows)


def call_table(costs: dict[str, float]) -> str:
    rows = [["call", "time", "target", "verdict"]]
    for name, cost in costs.items():
        met = cost <= CALL_TARGET_NS
        rows.append([name, f"{cost:.0f} ns", f"<= {CALL_TARGET_NS}", report.verdict(met=met)])
    return report.table(rows)


def measure(arguments: argparse.Namespace) -> None:
    settings = changed_settings("POLYRAIL_", "UCX_", "NIXL_", "MC_", "GLOO_")
    chosen = [shrunk(CASES[name], arguments.shrink) for name in arguments.cases if name in CASES]
    outcomes = {case: interleave(case, arguments) for case in chosen}
    if outcomes:
        print(transfer_table(outcomes))
    costs = {}
    if "calls" in arguments.cases:
        from python.calls import call_costs

        costs = call_costs()
        print(call_table(costs))
    if arguments.json:
        rates = {case.name: rates for case, rates in outcomes.items()}
        results = {"settings": settings, "bytes_per_s": rates, "call_ns": costs}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    try:
        measure(parse_arguments())
    except (RunError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"bench/run-python: {error}")
