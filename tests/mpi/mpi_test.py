"""Runs one program on the provider, and checks its results and what polyrail says it carried."""

import argparse
import re
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hpcc
import lammps
from links.hosts import skip_unless_hosts_can_be_made
from mpi.jobs import Launch, Mpi, traffic_in
from runners import RunError, listening
from setting import ROUTES, Setting, expect, set_up

# Apart, because the bytes of messages must not cover for those of windows.
JOBS = [["messages", "matching", "collectives"], ["windows"], ["threads"]]
BRIEF_JOBS = [["datatypes_gather_and_scatter", "all_to_all_blocking_and_not"]]


def check(program: Path, jobs: list[list[str]], setting: Setting) -> None:
    for groups in jobs:
        with setting.start(program, *groups) as job:
            job.finish()
            checked = re.findall(r"passed, with ([1-9]\d*) bytes", job.output)
            expect(job, checked, "pass")
            setting.expect_traffic(job, int(checked[0]))
            print(f"{', '.join(groups)}: {job.output.splitlines()[-1]}", flush=True)


def fails_without_provider(program: Path, setting: Setting) -> None:
    """libfabric is sent to a folder with no provider, as on a host that lacks the file."""
    words = ["env", "FI_PROVIDER_PATH=.", program, "collectives"]
    with setting.start(*words) as job:
        status = job.process.wait()
        expect(job, status != 0 and "broadcast" not in job.output, "fail in MPI_Init")
        expect(job, re.search("pml|ofi", job.output + job.errors, re.IGNORECASE), "blame libfabric")


def keeps_exports(setting: Setting) -> None:
    """Both ways to export a variable under Open MPI still work, and ours go along."""
    show = ["sh", "-c", 'echo "$MINE $FI_PROVIDER $POLYRAIL_REPORT"']
    by_list = setting.plain(*show).under(OMPI_MCA_mca_base_env_list="MINE=1")
    for launch in (setting.plain("-x", "MINE=1", *show), by_list):
        with setting.on_polyrail(launch).start() as job:
            job.finish()
            lines = job.output.splitlines()
            expect(job, lines == ["1 polyrail on"] * setting.ranks, "pass on the variables")


def fi_info(setting: Setting) -> None:
    words = ["fi_info", "-t", "FI_EP_RDM", "-c", "FI_MSG|FI_TAGGED|FI_RMA|FI_ATOMIC"]
    with setting.on_polyrail(Launch(words)).start() as job:
        job.finish()
        providers = set(re.findall(r"provider: (\S+)", job.output))
        expect(job, providers == {"polyrail"}, "list polyrail alone")


def fi_pingpong(setting: Setting) -> None:
    iterations = 20
    for mode, size in [("msg", 64), ("msg", 1 << 20), ("tagged", 64), ("tagged", 1 << 20)]:
        with socket.create_server(("127.0.0.1", 0)) as vacant:
            port = vacant.getsockname()[1]
        words = ["fi_pingpong", "-e", "rdm", "-m", mode, "-S", size, "-I", iterations, "-c"]
        with setting.on_polyrail(Launch([*words, "-B", port])).start() as server:
            while not listening(port) and server.process.poll() is None:
                time.sleep(0.01)
            with setting.on_polyrail(Launch([*words, "-P", port, "127.0.0.1"])).start() as client:
                for job in (client, server):
                    job.finish()
                    got = {line.rail: line.received for line in traffic_in(job.errors)}
                    (rail,) = ROUTES[setting.route][1]
                    expect(job, got.get(rail, 0) >= size * iterations, f"receive all by {rail}")


def tests(program: Path) -> dict[str, Callable[[Setting], None]]:
    return {
        "check": partial(check, program, JOBS),
        "check_briefly": partial(check, program, BRIEF_JOBS),
        "no_provider": partial(fails_without_provider, program),
        "exports": keeps_exports,
        "fi_info": fi_info,
        "fi_pingpong": fi_pingpong,
        "hpcc": hpcc.passes,
        "hpcc_with_cuts": hpcc.passes_while_links_are_cut,
        "lammps": lammps.has_the_same_energies,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, required=True, help="the build tree with the provider")
    add("--launcher", type=Path, required=True, help="the MPI's mpirun")
    add("--mpich", action="store_true", help="it is MPICH's")
    add("--check", type=Path, required=True, help="mpi_check, as built for that MPI")
    add("test", choices=tests(Path()))
    add("route", choices=ROUTES)
    add("ranks", type=int, choices=(2, 4))
    arguments = parser.parse_args()

    if arguments.route == "hosts":
        skip_unless_hosts_can_be_made()
    mpi = Mpi(arguments.launcher.absolute(), arguments.mpich)
    with set_up(arguments.build.resolve(), mpi, arguments.route, arguments.ranks) as setting:
        tests(arguments.check.resolve())[arguments.test](setting)


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
