"""The HPC Challenge benchmark, which verifies its own results, and the same while links are cut."""

import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from links.hosts import Cut, Link
from mpi.jobs import PATIENCE_SECONDS, Job
from setting import Setting, expect

ORDER = 500
BUSY_BYTES = 200_000
# A silent link is given up after little more than a second.
CUT_SECONDS = 1.5


def input_file(ranks: int) -> dict[str, str]:
    """hpcc goes by a line's place, and ignores what follows its value."""
    lines = [
        *["(ignored)"] * 3,
        "8 output to a file",
        *["1 problem", f"{ORDER} its order", "1 block size", "50"],
        *["0 ranks by rows", "1 grid", "2 rows", f"{ranks // 2} columns"],
        "16.0 the largest scaled residual that passes",
        *["1 panel factorisation", "2 right-looking", "1 recursion limit", "4"],
        *["1 recursive division", "2", "1 recursive factorisation", "1 Crout"],
        *["1 broadcast", "1 modified ring", "1 look-ahead depth", "1"],
        *["2 mixed swapping", "64 its threshold", "0 L transposed", "0 U transposed"],
        *["1 equilibrate", "8 alignment"],
        "(ignored)",
        *["0 more orders for PTRANS", "0", "0 more block sizes", "0"],
    ]
    return {"hpccinf.txt": "\n".join(lines) + "\n"}


def expect_verified(job: Job) -> None:
    job.finish()
    text = (job.folder / "hpccoutf.txt").read_text()
    summary = text.partition("Begin of Summary section.")[2]
    results = dict(line.split("=", 1) for line in summary.splitlines() if "=" in line)
    expect(job, results["Success"] == "1" and "FAILED" not in text, f"pass:\n{text}")
    expect(job, results["HPL_N"] == str(ORDER), "read its input")
    # Success alone would allow errors in 1% of the table.
    for name in ("MPIRandomAccess_Errors", "MPIRandomAccess_LCG_Errors", "PTRANS_residual"):
        expect(job, float(results[name]) == 0, f"end with no {name}")
    expect(job, 0 <= float(results["MPIFFT_maxErr"]) < 1e-12, "get its FFT right")


def passes(setting: Setting) -> None:
    with setting.start("hpcc", files=input_file(setting.ranks)) as job:
        expect_verified(job)
        setting.expect_traffic(job, 8 * ORDER**2)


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


def passes_while_links_are_cut(setting: Setting) -> None:
    first, second, _ = setting.links
    turns: list[tuple[Link, Link, Cut]] = [
        (first, second, "drop-both"),
        (second, first, "down-far"),
        (first, second, "down-own"),
        (second, first, "drop-out"),
    ]
    with setting.start("hpcc", files=input_file(setting.ranks)) as job:
        outlived = set()
        for victim, other, cut in cycle(turns):
            if not outlives_cut(job, victim, other, cut):
                break
            print(f"{victim.interface} was cut ({cut}), restored, and used again")
            outlived.add(victim.rail)
        expect_verified(job)
        expect(job, outlived == {first.rail, second.rail}, "last through a cut of each link")
        lines = setting.expect_traffic(job, 8 * ORDER**2)
        print(*lines, sep="\n")
        lost = {line.rail for line in lines if line.links_lost}
        expect(job, lost == outlived, "lose a link on each rail")
