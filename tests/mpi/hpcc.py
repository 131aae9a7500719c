"""The HPC Challenge benchmark, which verifies its own results, and the same while links are cut."""

from contextlib import AbstractContextManager
from pathlib import Path

import cuts
from mpi.jobs import Job
from setting import Setting, expect

ORDER = 500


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


def start(program: Path, setting: Setting) -> AbstractContextManager[Job]:
    """Debian's hpcc was linked with Open MPI 4, whose library has the same name as 5's."""
    folder = setting.mpi.launcher.parent.parent / "lib"
    files = input_file(setting.ranks)
    return setting.start("env", f"LD_LIBRARY_PATH={folder}", program, files=files)


def passes(program: Path, setting: Setting) -> None:
    with start(program, setting) as job:
        expect_verified(job)
        setting.expect_traffic(job, 8 * ORDER**2)


def passes_while_links_are_cut(program: Path, setting: Setting) -> None:
    with start(program, setting) as job:
        outlived = set(cuts.each_link_in_turn(job, setting))
        expect_verified(job)
        cuts.expect_each_lost(job, setting, outlived, setting.expect_traffic(job, 8 * ORDER**2))
