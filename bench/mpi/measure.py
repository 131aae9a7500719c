"""Times one MPI program under Open MPI 5 on polyrail, UCX, libfabric's providers and its own.

They take turns in short runs, and each verdict rests on the median of the ratios within a round.
On two links, 'bare' is the sum of what one plain TCP stream carries on each.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import report
from cases import Outcome, Tool
from command_line import BUILD, case_names, changed_settings, show_progress, size_list
from links.bare import bare_sum
from links.hosts import Link, two_hosts
from runners import RunError

from mpi.cases import LINK_MEGABITS, PEERS, RAILS, TCP_SIZES, MpiCase, Route, all_cases
from mpi.jobs import Launch, Mpi, traffic_in

NAMES = list(all_cases(TCP_SIZES))
GROUPS = {kind: [name for name in NAMES if name.startswith(kind)] for kind in ("shm", "tcp")}
GROUPS["all"] = NAMES
# UCX lists interfaces from /sys, which shows those of the namespace that mounted it.
WITH_OWN_SYSFS = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sys /sys && exec "$@"', "sh"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run-mpi",
        description=__doc__,
        epilog=f"cases: {', '.join(NAMES)}. 'shm' and 'tcp' are all that begin so.",
    )
    add = parser.add_argument
    add("--cases", type=partial(case_names, GROUPS), default="all", help="a list of cases [all]")
    add("--rounds", type=int, default=5, help="runs of each transport on each case [5]")
    add("--seconds", type=float, default=0.1, help="the time for one size in one run [0.1]")
    add("--sizes", type=size_list, default=TCP_SIZES, help="for the tcp cases [ten, 8 to 64M]")
    add("--build", type=Path, default=BUILD / "release", help="a build tree [build/release]")
    add("--json", type=Path, help="write every round's figures to this file")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds, *arguments.sizes) <= 0:
        parser.error("--rounds, --seconds and --sizes must be above 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two CPUs")
    return arguments


@dataclass(frozen=True)
class Runner:
    """Every job starts on a test host, since libfabric's tcp needs an interface besides lo."""

    build: Path
    seconds: float
    links: list[Link]  # the last is for the launcher

    def rates(self, tool: Tool, cases: list[MpiCase]) -> list[float]:
        """Messages per second, for cases that share a route."""
        if tool == "bare":
            return [bare_sum(self.links[:-1]) / case.size for case in cases]
        route = cases[0].route
        words = [
            f"{case.test}:{case.size}" + (f":{case.window}" if case.test == "bandwidth" else "")
            for case in cases
        ]
        allowed, expected = RAILS[route]
        if tool == "polyrail":
            launch = self._launch(route, [], words).on_polyrail(self.build, allowed)
        else:
            launch = self._launch(route, PEERS[route][tool], words)
        with launch.start() as job:
            job.finish(120 + 10 * self.seconds * len(cases))
            used = {line.rail for line in traffic_in(job.errors) if line.moved}
            if tool == "polyrail" and used != expected:
                raise job.failure(f"should use {sorted(expected)}, but used {sorted(used)}")
            lines = [line for line in job.output.splitlines() if line.startswith("{")]
        return [float(json.loads(line)["messages_per_s"]) for line in lines]

    def _launch(self, route: Route, options: list[str], cases: list[str]) -> Launch:
        mpi = Mpi(BUILD / "ompi5" / "bin" / "mpirun")
        # mpirun would give each host's first core to its rank, and the test hosts share theirs.
        first, second, *_ = sorted(os.sched_getaffinity(0))
        pin = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {second} : {first})) "$@"'
        program = ["sh", "-c", pin, "sh", BUILD / "mpi_perf-ompi5", self.seconds, *cases]
        options = ["--bind-to", "none", *options]
        if route == "links":
            return mpi.on_two_hosts(self.links[-1], 2, *options, *WITH_OWN_SYSFS, *program)
        return mpi.on_one_host(2, *options, *program).under(*self.links[0].sender.command())


def interleave(runner: Runner, jobs: list[list[MpiCase]], rounds: int) -> list[Outcome]:
    outcomes = {case: Outcome(case, {}) for cases in jobs for case in cases}
    for number in range(rounds):
        for cases in jobs:
            tools: list[Tool] = ["polyrail", *cases[0].rivals]
            for turn in range(len(tools)):
                tool = tools[(number + turn) % len(tools)]  # none always goes first
                show_progress(f"round {number + 1} of {rounds}: {cases[0].name}, {tool}")
                for case, rate in zip(cases, runner.rates(tool, cases), strict=True):
                    outcomes[case].rates.setdefault(tool, []).append(rate)
    show_progress("")
    return list(outcomes.values())


def measure(arguments: argparse.Namespace) -> None:
    settings = changed_settings("POLYRAIL_", "UCX_", "FI_", "OMPI_MCA_")
    jobs = [cases for name, cases in all_cases(arguments.sizes).items() if name in arguments.cases]
    with two_hosts([*LINK_MEGABITS, 1000]) as links:
        runner = Runner(arguments.build.resolve(), arguments.seconds, links)
        outcomes = interleave(runner, jobs, arguments.rounds)
    print(report.comparison_table(outcomes))
    if arguments.json:
        results = {"settings": settings, "cases": list(map(report.as_json, outcomes))}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    try:
        measure(parse_arguments())
    except (RunError, OSError) as error:
        sys.exit(f"bench/run-mpi: {error}")
