"""Measures striping and failover between two test hosts, with every byte verified."""

import argparse
import json
import math
import sys
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

from command_line import BUILD, case_names, changed_settings, show_progress
from report import table, verdict
from runners import RunError

from links.cases import CASES, GROUPS, Figure, Round
from links.trials import Trials

Results = dict[tuple[str, Figure], list[float]]


def parse_arguments() -> argparse.Namespace:
    groups = [f"'{group}' is {', '.join(GROUPS[group])}" for group in GROUPS if group != "all"]
    parser = argparse.ArgumentParser(
        prog="bench/run-links", description=__doc__, epilog=f"cases: {'; '.join(groups)}."
    )
    add = parser.add_argument
    add("--cases", type=partial(case_names, GROUPS), default="all", help="a list of cases [all]")
    add("--rounds", type=int, default=3, help="of every case; a cut is made twice in each [3]")
    add("--build", type=Path, default=BUILD / "release", help="a build tree [build/release]")
    add("--json", type=Path, help="write every round's figures to this file")
    arguments = parser.parse_args()
    if arguments.rounds <= 0:
        parser.error("--rounds must be above 0")
    return arguments


def interleave(trials: Trials, names: list[str], rounds: int) -> tuple[Results, list[str]]:
    """Each round visits every case. Also gives the cases in which a run failed, once for each."""
    results: Results = defaultdict(list)
    failed = []
    for number in range(rounds):
        this_round = Round(trials)
        for name in names:
            show_progress(f"round {number + 1} of {rounds}: {name}")
            try:
                for figure, value in CASES[name](this_round):
                    results[name, figure].append(value)
            except RunError as error:
                show_progress("")
                print(f"{name}, round {number + 1}: {error}", file=sys.stderr)
                failed.append(name)
    show_progress("")
    return results, failed


def value_text(figure: Figure, value: float) -> str:
    if math.isinf(value):
        return "not in time"
    return f"{value:.{2 if figure.unit == 's' else 1}f} {figure.unit}"


def results_table(results: Results, failed: list[str]) -> str:
    """A target is met only if the worst run meets it, and no run failed."""
    rows = [["case", "figure", "median", "worst", "runs", "target", "verdict"]]
    for (name, figure), values in results.items():
        worst = figure.worst(values)
        bound = f"{'>=' if figure.unit == '%' else '<='} {figure.target} {figure.unit}"
        judged = [bound, verdict(met=figure.meets(worst) and name not in failed)]
        figures = [value_text(figure, median(values)), value_text(figure, worst), str(len(values))]
        rows.append([name, figure.name, *figures, *(judged if figure.target else ["", ""])])
    return table(rows)


def measure(arguments: argparse.Namespace) -> None:
    settings = changed_settings("POLYRAIL_")
    trials = Trials(arguments.build / "bin" / "polyrail")
    results, failed = interleave(trials, arguments.cases, arguments.rounds)
    print(results_table(results, failed))
    if arguments.json:
        figures = [
            {"case": name, **asdict(figure), "values": [None if math.isinf(v) else v for v in runs]}
            for (name, figure), runs in results.items()
        ]
        document = {"settings": settings, "figures": figures, "failed": failed}
        arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    if failed:
        raise RunError(f"runs failed in: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        measure(parse_arguments())
    except (RunError, OSError) as error:
        sys.exit(f"bench/run-links: {error}")
