"""Counts the instructions of one small operation over shared memory, beside UCX's, by callgrind.

One thread drives both ends, in drivers/counted.h. The counts include the caller's share: its checks
of each status, and for UCX the callback that frees the request.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from report import table, verdict
from runners import RunError, output_of

from comparison.runs import DRIVERS, on_library_of

ROUNDS = 2048
PHASES = ("send", "post", "complete")
NAMESPACE = "polyrail::bench::counted"
# UCX's hooks in malloc and its signal handlers do not work under valgrind.
UCX_SETTINGS = {"UCX_TLS": "posix", "UCX_MEM_EVENTS": "n", "UCX_HANDLE_ERRORS": "none"}

# Instructions by phase.
Count = dict[str, float]


@dataclass(frozen=True)
class CountedRow:
    """A row may take no more than `most`, or if that is not given, than UCX does."""

    scenario: str
    size: int = 8
    most: int | None = None

    @property
    def name(self) -> str:
        return f"{self.scenario}/{self.size}"


ROWS = [
    CountedRow("poll", most=400),
    CountedRow("poll", 33),
    CountedRow("poll", 48),
    CountedRow("poll", 64),
    CountedRow("standing"),  # A receive that nothing matches is posted first.
    CountedRow("stray"),  # A message that nothing receives has arrived first.
    CountedRow("own-send"),  # The completion of the receiver's own send is taken too.
    CountedRow("wait"),
    CountedRow("shared"),
    CountedRow("unexpected"),
    CountedRow("write", most=150),  # The rest are on allocate() memory, with 64 to a poll.
    CountedRow("silent-write", most=150),
    CountedRow("read", most=150),
    CountedRow("atomic", most=150),
]


def read_profile(profile: Path) -> Count:
    """Adds up the inclusive cost of the calls to each phase's functions."""
    count: Count = dict.fromkeys(PHASES, 0)
    calls = rf"^cfn=[^<\n]*{NAMESPACE}::({'|'.join(PHASES)})<.*\ncalls=.*\n\S+ (\d+)"
    for phase, instructions in re.findall(calls, profile.read_text(), re.MULTILINE):
        count[phase] += int(instructions) / ROUNDS
    if count["send"] == 0:
        raise RunError(f"callgrind saw no call of {NAMESPACE}::send")
    return count


def count_rows(
    library: str, rows: list[CountedRow], settings: dict[str, str], keep: Path | None = None
) -> list[Count]:
    """`keep` is a folder for the profiles, which callgrind_annotate reads."""
    with TemporaryDirectory(prefix="polyrail-callgrind-") as folder:
        command: list[object] = ["valgrind", "--quiet", "--tool=callgrind", "--fair-sched=yes"]
        command += ["--compress-strings=no", f"--callgrind-out-file={folder}/profile"]
        # Callgrind misses the function if both options spell it alike.
        command += [f"--zero-before={NAMESPACE}::rounds*", "--dump-after=*::counted::rounds*"]
        command += [DRIVERS / f"{library}_driver", "count", ROUNDS]
        output_of([*command, *(f"{row.scenario}:{row.size}" for row in rows)], settings, len(rows))
        profiles = {row: Path(folder, f"profile.{n}") for n, row in enumerate(rows, 1)}
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            for row, profile in profiles.items():
                (keep / f"{row.scenario}-{row.size}").write_bytes(profile.read_bytes())
        return [read_profile(profile) for profile in profiles.values()]


def count_all(
    rows: list[CountedRow], build: Path, baseline: Path | None, keep: Path | None
) -> dict[CountedRow, dict[str, Count]]:
    """polyrail has its default rails, so TCP is open beside shared memory."""
    counts = {"polyrail": count_rows("polyrail", rows, on_library_of(build), keep)}
    counts["ucx"] = count_rows("ucx", rows, UCX_SETTINGS)
    if baseline:
        counts["baseline"] = count_rows("polyrail", rows, on_library_of(baseline))
    return {row: {name: each[n] for name, each in counts.items()} for n, row in enumerate(rows)}


def instruction_table(counts: dict[CountedRow, dict[str, Count]]) -> str:
    lines = []
    for row, by_library in counts.items():
        sums = {name: sum(count.values()) for name, count in by_library.items()}
        ours, most = sums["polyrail"], row.most or sums["ucx"]
        figures = [*by_library["polyrail"].values(), *sums.values()]
        cells = [row.name, *(f"{figure:.0f}" for figure in figures), f"{sums['ucx'] / ours:.2f}"]
        lines.append((most / ours, [*cells, f"<= {most:.0f}", verdict(met=ours <= most)]))
    head = ["row", *PHASES, *next(iter(counts.values())), "ratio", "target", "verdict"]
    return table([head, *(cells for _, cells in sorted(lines))])
