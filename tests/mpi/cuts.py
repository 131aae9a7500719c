"""Cuts the links between two test hosts under a job that is running."""

import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

from links.hosts import Cut, Link
from mpi.jobs import PATIENCE_SECONDS, Job, Traffic
from setting import Setting, expect

BUSY_BYTES = 200_000
# A silent link is given up after little more than a second.
CUT_SECONDS = 1.5
# Longer than the peer timeout of a process that is not a rank.
OUTAGE_SECONDS = 13


def bytes_on(link: Link) -> int:
    """Both ways, as the kernel counts them."""
    for line in Path(f"/proc/{link.sender.pid}/net/dev").read_text().splitlines():
        name, _, counts = line.partition(":")
        if name.strip() == link.interface:
            return int(counts.split()[0]) + int(counts.split()[8])
    raise LookupError(link.interface)


def runs_until(job: Job, happened: Callable[[], bool]) -> bool:
    """False if the job ended first."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while job.process.poll() is None:
        if happened():
            return True
        expect(job, time.monotonic() < deadline, "go on")
        time.sleep(0.005)
    return False


def runs_until_busy(job: Job, link: Link) -> bool:
    before = bytes_on(link)
    return runs_until(job, lambda: bytes_on(link) > before + BUSY_BYTES)


def outlives_cut(job: Job, victim: Link, other: Link, cut: Cut) -> bool:
    """Whether the job used the victim, went on without it, and then used it again."""
    if not runs_until_busy(job, victim):
        return False
    victim.cut(cut)
    end = time.monotonic() + CUT_SECONDS
    went_on = runs_until_busy(job, other) and runs_until(job, lambda: time.monotonic() > end)
    victim.mend(cut)
    return went_on and runs_until_busy(job, victim)


def each_link_in_turn(job: Job, setting: Setting) -> Iterator[str]:
    """Goes on until the job ends, and gives the rail of each cut that it has outlived."""
    first, second, _ = setting.links
    turns: list[tuple[Link, Link, Cut]] = [
        (first, second, "drop-both"),
        (second, first, "down-far"),
        (first, second, "down-own"),
        (second, first, "drop-out"),
    ]
    for victim, other, cut in cycle(turns):
        if not outlives_cut(job, victim, other, cut):
            return
        print(f"{victim.interface} was cut ({cut}), restored, and used again")
        yield victim.rail


def expect_each_lost(job: Job, setting: Setting, outlived: set[str], lines: list[Traffic]) -> None:
    print(*lines, sep="\n")
    rails = {link.rail for link in setting.links[:2]}
    expect(job, outlived == rails, "last through a cut of each link")
    expect(job, {line.rail for line in lines if line.links_lost} == rails, "lose a link on each")


def all_links_at_once(job: Job, setting: Setting) -> None:
    links = setting.links[:2]
    expect(job, runs_until_busy(job, links[0]), "use the links")
    for link in links:
        link.cut("drop-both")
    end = time.monotonic() + OUTAGE_SECONDS
    expect(job, runs_until(job, lambda: time.monotonic() > end), "wait for the links")
    for link in links:
        link.mend("drop-both")
