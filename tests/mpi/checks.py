"""The jobs of mpi_check: undisturbed, while links fail, and with a rank that is killed."""

import re
from itertools import islice
from pathlib import Path

import cuts
from mpi.jobs import Job, Traffic
from setting import Setting, expect

# Apart, because the bytes of messages must not cover for those of windows.
JOBS = [["messages", "matching", "collectives", "habits"], ["windows"], ["threads"]]
BRIEF_JOBS = [["datatypes_gather_and_scatter", "all_to_all_blocking_and_not"]]


def beyond_the_mpi(setting: Setting) -> list[str]:
    """The cases that fail in the MPI's own layers. docs/mpi.md has the details."""
    cases = []
    if setting.hides_hosts:
        cases += ["ranks_know_who_shares_their_host"]
    if setting.release == "mpich4":
        # It gives such a get a request that is complete already, on UCX too.
        cases += ["requests_complete_strided_puts_and_gets"]
    if setting.release == "mpich5" and setting.door == "libfabric":
        # It loses a message that is under way at the cancel, on other providers too.
        cases += ["a_late_cancel_loses_no_message"]
    if setting.door == "mtl":
        cases += [
            "a_matched_probe_fills_a_strided_type",
            "a_matched_probe_completes_a_synchronous_send",
            "persistent_sends_of_each_mode_restart_on_a_strided_type",
        ]
    if setting.door == "libfabric" and not setting.mpi.is_mpich:
        # ob1 reads the whole message into the short buffer, as on its own shared memory.
        cases += ["a_long_message_is_truncated_and_the_next_is_whole"]
    if setting.door != "ucp" and not setting.mpi.is_mpich:
        cases += ["a_windows_memory_is_freed_before_the_window"]
    if setting.door != "ucp" and setting.release == "ompi4":
        # It fails this on its own shared memory too.
        cases += ["persistent_sends_of_each_mode_restart_on_a_strided_type"]
    return [f"^{case}" for case in cases]


def expect_passed(job: Job, setting: Setting) -> list[Traffic]:
    job.finish()
    checked = re.findall(r"passed, with ([1-9]\d*) bytes", job.output)
    expect(job, checked, "pass")
    return setting.expect_traffic(job, int(checked[0]))


def passes(program: Path, jobs: list[list[str]], setting: Setting) -> None:
    for groups in jobs:
        with setting.start(program, *groups, *beyond_the_mpi(setting)) as job:
            expect_passed(job, setting)
            print(f"{', '.join(groups)}: {job.output.splitlines()[-1]}", flush=True)


def passes_while_links_are_cut(program: Path, setting: Setting) -> None:
    groups = ["messages", "matching", "collectives", "windows"]
    with setting.start(program, "--repeat", *groups, *beyond_the_mpi(setting)) as job:
        outlived = set(islice(cuts.each_link_in_turn(job, setting), 2))
        (job.folder / "stop").touch()
        cuts.expect_each_lost(job, setting, outlived, expect_passed(job, setting))


def outlasts_an_outage(program: Path, setting: Setting) -> None:
    with setting.start(program, "--repeat", "every_size_goes_round_the_ring") as job:
        cuts.all_links_at_once(job, setting)
        (job.folder / "stop").touch()
        expect_passed(job, setting)


def names_a_killed_rank(program: Path, setting: Setting) -> None:
    """A shell outlives the rank, so that the launcher does not end the others before they tell."""
    with setting.start("sh", "-c", '"$0" fatal || { sleep 2; exit 1; }', program) as job:
        expect(job, job.process.wait() != 0, "fail")
        (pid,) = re.findall(r"pid (\d+) is killed", job.output)
        named = re.findall(r"polyrail: .*rank (\d+)\b.*pid (\d+)", job.errors)
        expect(job, (str(setting.ranks - 1), pid) in named, "name the rank that was killed")


def fails_receives_after_a_death(program: Path, setting: Setting) -> None:
    """MPICH takes most failures of a receive for success. A shell outlives each rank, as above."""
    script = '"$0" a_rank_that_only_receives_learns_of_a_death || sleep 4'
    with setting.start("sh", "-c", script, program) as job:
        job.process.wait()
        expect(job, "every call has failed" in job.output, "fail each call of the survivor")
