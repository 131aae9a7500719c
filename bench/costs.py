"""Measures what polyrail costs in memory, and how its costs grow. bench/wide has the speeds."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from cases import MIB
from command_line import BUILD, case_names, changed_settings
from report import table, verdict
from runners import RunError, json_lines

MANY_PAGES = 100_000
# The most that posting MANY_PAGES pages may take for each.
POSTING_TARGET_NS = 10
# The most that each figure of the `footprint` program may be.
FOOTPRINT_TARGETS = {
    "first_endpoint_bytes": 8 * MIB,
    "further_endpoint_bytes": 8 * MIB,
    "shm_connected_endpoint_bytes": 8 * MIB,
    "tcp_connected_endpoint_bytes": 8 * MIB,
    "unused_peer_bytes": 256,
    "shm_wait_percent": 1,
    "tcp_wait_percent": 1,
}


def by_name(lines: list[dict[str, Any]]) -> dict[str, float]:
    return {line["name"]: line["value"] for line in lines}


def footprint_table(figures: dict[str, float]) -> str:
    rows = [["footprint", "value", "target", "verdict"]]
    for name, most in FOOTPRINT_TARGETS.items():
        value = f"{figures[name]:,.{2 if name.endswith('percent') else 0}f}"
        rows.append([name, value, f"<= {most:,}", verdict(met=figures[name] <= most)])
    return table(rows)


def matching_table(lines: list[dict[str, Any]]) -> str:
    rows = [["others waiting", "match a posted receive", "match an unexpected message"]]
    rows += [
        [f"{line['depth']:,}", f"{line['posted_ns']:.0f} ns", f"{line['unexpected_ns']:.0f} ns"]
        for line in lines
    ]
    return table(rows)


def scale_table(figures: dict[str, float]) -> str:
    idle = [["latency with 1,000 idle peers", "over none", "target", "verdict"]]
    growth = [["", "count", "each", "", "time over a tenth's", "memory"]]
    for key, value in figures.items():
        kind, name = key.split("/")
        if kind == "idle":
            idle.append([name, f"{value:.2f}", "<= 1.1", verdict(met=value <= 1.1)])
        elif kind == "count":
            ns, size, time, memory = (
                figures[f"{each}/{name}"] for each in ("ns", "bytes", "time", "memory")
            )
            each = [f"{ns:,.0f} ns", f"{size:,.0f} B"]
            growth.append([name, f"{value:,.0f}", *each, f"{time:.1f}", f"{memory:.1f}"])
    return f"{table(idle)}\n\n{table(growth)}"


def posting_table(lines: list[dict[str, Any]]) -> str:
    """The longest list is held to the time, and to under one allocation in 1,000 pages."""
    rows = [["posting", "pages", "per page", "allocations", "until done", "target", "verdict"]]
    for route, group in groupby(lines, lambda line: f"{line['rail']}, {line['memory']}"):
        calls = list(group)
        for call in calls:
            met = call["ns_per_page"] <= POSTING_TARGET_NS
            met = met and call["allocations_until_done"] < call["pages"] / 1000
            judged = [f"<= {POSTING_TARGET_NS} ns, none a page", verdict(met=met)]
            rows.append(
                [
                    route if call is calls[0] else "",
                    f"{call['pages']:,}",
                    f"{call['ns_per_page']:.2f} ns",
                    str(call["allocations"]),
                    str(call["allocations_until_done"]),
                    *(judged if call["pages"] == MANY_PAGES else ["", ""]),
                ]
            )
    return table(rows)


# Each case is a program of that name.
TABLES: dict[str, Callable[[list[dict[str, Any]]], str]] = {
    "footprint": lambda lines: footprint_table(by_name(lines)),
    "posting": posting_table,
    "matching": matching_table,
    "scale": lambda lines: scale_table(by_name(lines)),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, epilog=f"cases: {', '.join(TABLES)}"
    )
    add = parser.add_argument
    names = partial(case_names, {"all": list(TABLES)})
    add("--cases", type=names, default="all", help="a list of cases [all]")
    add("--cpus", default="0,1", help="the two CPUs that posting pins to [0,1]")
    add("--build", type=Path, default=BUILD / "release", help="a build tree [build/release]")
    add("--json", type=Path, help="write the figures to this file")
    return parser.parse_args()


def measure(arguments: argparse.Namespace) -> None:
    results: dict[str, Any] = {"settings": changed_settings("POLYRAIL_")}
    for name in arguments.cases:
        words = [arguments.cpus] if name == "posting" else []
        results[name] = json_lines([arguments.build / "bin" / name, *words])
        print(TABLES[name](results[name]), end="\n\n", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    try:
        measure(parse_arguments())
    except (RunError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"bench/run: {error}")
