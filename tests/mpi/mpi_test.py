"""Runs one program on polyrail, and checks its results and what polyrail says it carried."""

import argparse
import re
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import checks
import hpcc
import lammps
from links.hosts import skip_unless_hosts_can_be_made
from mpi.jobs import Launch, traffic_in
from runners import RunError, listening
from setting import DOORS, ROUTES, UNUSED, Setting, expect, set_up


def fails_without_provider(program: Path, setting: Setting) -> None:
    """libfabric is sent to a folder with no provider, as on a host that lacks the file."""
    # Open MPI 4's launcher often loses the explanation that a rank hands it, so the rank logs one.
    words = ["env", "FI_PROVIDER_PATH=.", "OMPI_MCA_btl_base_verbose=10", program, "collectives"]
    blame = "ofi" if setting.mpi.is_mpich else "component ofi returned failure"
    with setting.start(*words) as job:
        status = job.process.wait()
        expect(job, status != 0 and "broadcast" not in job.output, "fail in MPI_Init")
        expect(job, re.search(blame, job.output + job.errors, re.IGNORECASE), "blame libfabric")


def fails_on_a_bad_setting(program: Path, setting: Setting) -> None:
    """The MPI must not go on with a transport of its own."""
    with setting.start("env", "POLYRAIL_RAILS=nonsense", program, "collectives") as job:
        status = job.process.wait()
        expect(job, status != 0 and "broadcast" not in job.output, "fail in MPI_Init")
        expect(job, "nonsense" in job.errors, "name the setting")


def tells_of_no_traffic(program: Path, setting: Setting) -> None:
    """Open MPI is sent another way, and MPICH keeps a job on one host to itself."""
    own = ["OMPI_MCA_pml=ob1", "OMPI_MCA_btl=^ofi,openib,uct,tcp", "MPIR_CVAR_NOLOCAL=0"]
    with setting.start("env", *own, program, "datatypes_gather_and_scatter") as job:
        job.finish()
        expect(job, job.errors.count(UNUSED) == 1, "say once that polyrail was not used")


def finalizes_without_sleeping(program: Path, setting: Setting) -> None:
    """Open MPI's ofi component would sleep for a second, even if it was not used."""
    trace = ["strace", "--trace=clock_nanosleep"]
    with setting.start(*trace, program, "a_program_sleeps_for_a_second") as job:
        job.finish()
        sleeps = job.errors.count("{tv_sec=1, tv_nsec=0}")
        expect(job, sleeps == setting.ranks, "sleep just where the program does")


def takes_the_way_that_works(program: Path, setting: Setting) -> None:
    """Open MPI 5 can do none of these on UCX. scripts/test-mpi builds the two programs."""
    named, unnamed = (program.with_name(f"mpi_{name}-ompi5") for name in ("groups", "sessions"))
    for words in ([named, "group"], [unnamed, "session"], ["--with-ft", "ulfm", unnamed, "revoke"]):
        with setting.start(*words) as job:
            job.finish(30)
            expect(job, job.output.count("passed") == setting.ranks, "pass")
            setting.expect_traffic(job, 1 << 20)


def keeps_exports(setting: Setting) -> None:
    """Both ways to export a variable under Open MPI still work, and ours go along."""
    show = ["sh", "-c", 'echo "$MINE $FI_PROVIDER $POLYRAIL_REPORT ${LD_PRELOAD##*/}"']
    by_list = setting.plain(*show).under(OMPI_MCA_mca_base_env_list="MINE=1")
    for launch in (setting.plain("-x", "MINE=1", *show), by_list):
        with setting.on_polyrail(launch).start() as job:
            job.finish()
            lines = ["1 polyrail on libpolyrail-ucp.so"] * setting.ranks
            expect(job, job.output.splitlines() == lines, "pass on the variables")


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


def tests(program: Path, challenge: Path) -> dict[str, Callable[[Setting], None]]:
    return {
        "check": partial(checks.passes, program, checks.JOBS),
        "check_briefly": partial(checks.passes, program, checks.BRIEF_JOBS),
        "check_with_cuts": partial(checks.passes_while_links_are_cut, program),
        "outage": partial(checks.outlasts_an_outage, program),
        "killed_rank": partial(checks.names_a_killed_rank, program),
        "failed_receives": partial(checks.fails_receives_after_a_death, program),
        "no_provider": partial(fails_without_provider, program),
        "bad_setting": partial(fails_on_a_bad_setting, program),
        "unused": partial(tells_of_no_traffic, program),
        "finalize": partial(finalizes_without_sleeping, program),
        "sessions": partial(takes_the_way_that_works, program),
        "exports": keeps_exports,
        "fi_info": fi_info,
        "fi_pingpong": fi_pingpong,
        "hpcc": partial(hpcc.passes, challenge),
        "hpcc_with_cuts": partial(hpcc.passes_while_links_are_cut, challenge),
        "lammps": lammps.has_the_same_energies,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, required=True, help="the build tree")
    add("--launcher", type=Path, required=True, help="the MPI's mpirun")
    add("--check", type=Path, required=True, help="mpi_check, as built for that MPI")
    add("--hpcc", type=Path, default="/usr/bin/hpcc", help="hpcc, as built for that MPI")
    add("door", choices=DOORS)
    add("test", choices=tests(Path(), Path()))
    add("route", choices=ROUTES)
    add("ranks", type=int, choices=(2, 4))
    arguments = parser.parse_args()

    if arguments.route == "hosts":
        skip_unless_hosts_can_be_made()
    build, launcher = arguments.build.resolve(), arguments.launcher.absolute()
    with set_up(build, launcher, arguments.door, arguments.route, arguments.ranks) as setting:
        tests(arguments.check.resolve(), arguments.hpcc.resolve())[arguments.test](setting)


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
