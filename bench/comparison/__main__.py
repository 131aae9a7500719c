"""Times polyrail beside its best peer, row by row, and prints the worst row first."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from command_line import BUILD, changed_settings, size_list
from runners import RunError

from comparison import instructions, schedule, tables
from comparison.outcome import Outcome
from comparison.row import Rig, Store
from comparison.rows import SIZES, all_rows

# These are driven from Python, whose peers are large and are installed only on request.
FROM_PYTHON = ["python", "nixl"]
USUAL_INTERFACES = ["cpp", "libfabric", "mpi"]
INTERFACES = [*USUAL_INTERFACES, *FROM_PYTHON]
EXAMPLES = """examples:
  bench/wide 'cpp/shm/(latency|bandwidth)/8$' --rounds 21
  bench/wide by- --baseline ../old/build/release
  bench/wide mpi/shm/patterns --rounds 3
  bench/wide --interfaces python,nixl
  bench/wide links/ --interfaces all --slow
  bench/wide --instructions"""


def interface_list(text: str) -> list[str]:
    names = INTERFACES if text == "all" else text.split(",")
    if not set(names) <= set(INTERFACES):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(INTERFACES)}, or all")
    return names


def cpu_pair(text: str) -> tuple[int, int]:
    first, second = map(int, text.split(","))
    if first == second or not {first, second} <= os.sched_getaffinity(0):
        raise argparse.ArgumentTypeError("this needs two different CPUs that it may run on")
    return first, second


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def build_tree(text: str) -> Path:
    if not Path(text, "lib", "libpolyrail.so").exists():
        raise argparse.ArgumentTypeError(f"{text} has no lib/libpolyrail.so")
    return Path(text).resolve()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/wide",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", type=pattern, metavar="REGEX", help="only rows that match one")
    usual = ",".join(USUAL_INTERFACES)
    add("--interfaces", type=interface_list, default=usual, help=f"or python, nixl, all [{usual}]")
    add("--slow", action="store_true", help="add the rows of 400 MB, and those on shaped links")
    add("--list", action="store_true", help="print the chosen rows' names, and run nothing")
    add("--instructions", action="store_true", help="count instructions by callgrind instead")
    add("--rounds", type=int, default=7, help="runs of each library on each row [7]")
    add("--seconds", type=float, default=0.04, help="the length of one run [0.04]")
    add("--sizes", type=size_list, default=SIZES, help="of messages [eight, from 8 B to 20 MB]")
    add("--shrink", type=int, default=1, help="a trial of Python's with so many times less [1]")
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    add("--cpus", type=cpu_pair, default=cpus, help=f"the two CPUs to pin to [{cpus}]")
    add("--build", type=build_tree, help="time this build, instead of building build/release")
    add("--baseline", type=build_tree, help="run this build too, and show the ratio over it")
    add("--json", type=Path, help="write every run's figures to this file")
    add("--plot", type=Path, help="draw the rows by size in this .svg or .png file")
    add("--profiles", type=Path, help="with --instructions, keep ours in this folder")
    # bench/wide asks this first, and is told the build tree and what to set up.
    add("--needs", action="store_true", help=argparse.SUPPRESS)
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if min(arguments.rounds, arguments.seconds, *arguments.sizes) <= 0:
        parser.error("--rounds, --seconds and --sizes must be above 0")
    if not 1 <= arguments.shrink <= 1024:
        parser.error("--shrink must be from 1 to 1024")
    if arguments.plot and (arguments.instructions or set(FROM_PYTHON) & set(arguments.interfaces)):
        parser.error("--plot goes with neither --instructions nor Python's rows")

    rows: list[Any] = instructions.ROWS
    if not arguments.instructions:
        rows = [row for row in all_rows(arguments.sizes) if row.interface in arguments.interfaces]
        rows = [row for row in rows if arguments.slow or not row.slow]
    patterns = arguments.patterns or [pattern("")]
    arguments.rows = [row for row in rows if any(each.search(row.name) for each in patterns)]
    if not arguments.rows:
        parser.error("no row matches; see --list, --interfaces and --slow")
    arguments.builds_library = arguments.build is None
    arguments.build = arguments.build or BUILD / "release"
    return arguments


def needs(arguments: argparse.Namespace) -> list[str]:
    words = ["library"] * arguments.builds_library + ["matplotlib"] * bool(arguments.plot)
    if arguments.instructions:
        return [*words, "cpp", "valgrind"]
    return [*words, *{row.needs or row.interface for row in arguments.rows}]


def save(arguments: argparse.Namespace, results: dict[str, Any]) -> None:
    if arguments.json:
        builds = {"build": arguments.build, "baseline": arguments.baseline}
        arguments.json.write_text(json.dumps(builds | results, indent=1, default=str) + "\n")


def count_instructions(arguments: argparse.Namespace, settings: dict[str, str]) -> None:
    counts = instructions.count_all(
        arguments.rows, arguments.build, arguments.baseline, arguments.profiles
    )
    print(instructions.instruction_table(counts))
    rows = [{"row": row.name} | by_library for row, by_library in counts.items()]
    save(arguments, {"settings": settings, "rows": rows})


def time_rows(arguments: argparse.Namespace, settings: dict[str, str]) -> None:
    rig = Rig(
        arguments.build, arguments.cpus, arguments.seconds, arguments.shrink, Store(), Store()
    )
    outcomes = [Outcome(row) for row in arguments.rows]
    failures = schedule.measure(outcomes, rig, arguments.rounds, arguments.baseline)
    print(tables.comparison_table(outcomes), flush=True)
    rows = [tables.as_json(outcome) for outcome in tables.worst_first(outcomes)]
    save(arguments, {"settings": settings, "seconds": rig.seconds, "cpus": rig.cpus, "rows": rows})
    if arguments.plot:
        from comparison.plot import plot_by_size  # Only a plot has matplotlib installed.

        plot_by_size(outcomes, arguments.plot)
    if failures:
        raise RunError("\n".join(["some runs failed", *failures]))


def main(arguments: argparse.Namespace) -> None:
    if arguments.needs:
        print(arguments.build, " ".join(needs(arguments)), sep="\n")
    elif arguments.list:
        print(*(row.name for row in arguments.rows), sep="\n")
    elif len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise RunError("this needs a network namespace with only loopback, which bench/wide makes")
    else:
        prefixes = ("POLYRAIL_", "UCX_", "FI_", "OMPI_MCA_", "NIXL_", "MC_", "GLOO_")
        measure = count_instructions if arguments.instructions else time_rows
        measure(arguments, changed_settings(*prefixes))


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (RunError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"bench/wide: {error}")
