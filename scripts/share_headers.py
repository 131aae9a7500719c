"""Precompiles the headers that many sources have in common, so that clang-tidy parses them once.

usage: share_headers.py BUILD_TREE FOLDER

Writes the tree's compile commands to FOLDER, with the precompiled headers added. A source gets only
headers that it includes anyway. One source of each group gets none, and the headers are checked
through that one.
"""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Our headers instantiate templates, while the system's mostly only declare them.
OWN_BYTE_WEIGHT = 15
# So many sources pay for the precompiling, and for the one that goes without.
BREAK_EVEN = 3

Entry = dict[str, str]


@dataclass(eq=False)
class Unit:
    entry: Entry  # of the compile commands
    includes: frozenset[str]

    @property
    def flags(self) -> tuple[str, ...]:
        words = shlex.split(self.entry["command"])
        return tuple(words[: words.index("-o")])


@cache
def is_own(header: str) -> bool:
    return Path(header).is_relative_to(ROOT) and "#pragma once" in Path(header).read_text()


@cache
def weight(header: str) -> int:
    return os.path.getsize(header) * (OWN_BYTE_WEIGHT if is_own(header) else 1)


def scan(entries: list[Entry], scratch: Path) -> list[Unit]:
    """Leaves out a source that cannot be preprocessed: clang-tidy will say why."""
    scratch.write_text(json.dumps(entries))
    scanner = ["clang-scan-deps-19", "-format=experimental-full", "-compilation-database"]
    found = subprocess.run([*scanner, scratch], capture_output=True, check=False).stdout
    includes = {}
    for unit in json.loads(found or "{}").get("translation-units", []):
        (command,) = unit["commands"]
        output = command["command-line"][command["command-line"].index("-o") + 1]
        includes[output] = frozenset(map(os.path.normpath, command["file-deps"]))
    outputs = [(words := shlex.split(e["command"]))[words.index("-o") + 1] for e in entries]
    return [Unit(e, includes[o]) for e, o in zip(entries, outputs, strict=True) if o in includes]


def common(units: list[Unit]) -> frozenset[str]:
    return frozenset.intersection(*(unit.includes for unit in units))


def merit(units: list[Unit]) -> int:
    """Squared, or one small header that all include would win over the large ones."""
    return (len(units) - BREAK_EVEN) * sum(map(weight, common(units))) ** 2


def groups_among(units: list[Unit]) -> Iterator[list[Unit]]:
    while True:
        headers = sorted({header for unit in units for header in unit.includes if is_own(header)})
        choices = [[unit for unit in units if header in unit.includes] for header in headers]
        best = max(choices, key=merit, default=[])
        if len(best) <= BREAK_EVEN:
            return
        yield best
        units = [unit for unit in units if unit not in best]


def share(group: list[Unit], prefix: Path) -> None:
    """If the headers do not compile, each source goes without, and reports the error itself."""
    headers = sorted(filter(is_own, common(group)))
    prefix.write_text("".join(f'#include "{header}"\n' for header in headers))
    compiled = str(prefix.with_suffix(".pch"))
    options = ["-fpch-instantiate-templates", "-xc++-header", str(prefix), "-o", compiled]
    if subprocess.run([*group[0].flags, *options], capture_output=True, check=False).returncode:
        print(f"{prefix} does not compile, so {len(group)} sources will take longer")
        return
    for unit in group[1:]:
        unit.entry["command"] += f" -include-pch {shlex.quote(compiled)}"


def main(tree: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    database = folder / "compile_commands.json"
    entries = json.loads((tree / database.name).read_text())
    # Only what scripts/lint checks may stand for a group. Most tests have GoogleTest precompiled.
    sources = [e for e in entries if not Path(e["file"]).is_relative_to(tree)]
    sources = [e for e in sources if "-include-pch" not in e["command"]]
    by_flags = defaultdict(list)
    for unit in scan(sources, database):
        by_flags[unit.flags].append(unit)
    groups = [group for units in by_flags.values() for group in groups_among(units)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(share, groups, [folder / f"group{n}.h" for n in range(len(groups))]))
    database.write_text(json.dumps(entries))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
