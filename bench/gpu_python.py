"""Times PyTorch's CUDA tensors between two Python processes on one GPU: polyrail beside NIXL.

It needs NumPy, PyTorch and polyrail, and nixl for the comparison. python/side.py gives the method.
"""

import argparse
import importlib
import os
import re
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from cases import MIB
from command_line import changed_settings
from python.cases import Case, Contender, ours, tensor_peers
from python.pair import Pair, launch_pair
from runners import RunError

ROWS = {
    "100,000 pages of 16 KiB": (100_000, 16 << 10),
    "100,000 pages of 576 B": (100_000, 576),
    "one transfer of 256 MiB": (1, 256 * MIB),
    "1,000 pages of 16 KiB": (1000, 16 << 10),
    "one transfer of 1 MiB": (1, MIB),
    "one transfer of 64 KiB": (1, 64 << 10),
}
ROUNDS = 3
TURN_SECONDS = 0.15  # This includes clearing and checking.
# A contender whose transfers have taken this long gets no further turn.
ENOUGH_SECONDS = 2
PATIENCE_SECONDS = 40


@dataclass
class Entry:
    """One contender in one row, and the seconds that each of its transfers took."""

    pair: Pair
    times: list[float] = field(default_factory=list)
    error: str = ""

    def connect(self) -> None:
        try:
            self.pair.connect()
        except RunError as error:
            self._fail(error)

    def take_turn(self) -> None:
        if self.error or sum(self.times) > ENOUGH_SECONDS:
            return
        end = time.monotonic() + TURN_SECONDS
        try:
            with self.pair.turn():
                while time.monotonic() < end:
                    self.times.append(self.pair.transfer())
        except RunError as error:
            self._fail(error)

    def figure(self) -> str:
        if self.error:
            return "FAILED"
        low, median, high = (1e6 * pick(self.times) for pick in (min, statistics.median, max))
        rate = f"{self.pair.bytes / median / 1e3:.4g} GB/s"
        return f"{median:,.0f} us, {rate} ({low:,.0f} to {high:,.0f} us, n={len(self.times)})"

    def _fail(self, error: RunError) -> None:
        self.error = str(error)
        self.pair.kill()  # An end that still polls would take the next pair's core.


def measure(cases: dict[str, Case], contenders: list[Contender], cpus: tuple[int, int]) -> bool:
    """Prints the rows, and says whether all went well. Their processes start side by side."""
    with ExitStack() as stack:
        rows = {
            name: [
                Entry(stack.enter_context(launch_pair(case, contender, cpus, PATIENCE_SECONDS)))
                for contender in contenders
            ]
            for name, case in cases.items()
        }
        everyone = [entry for entries in rows.values() for entry in entries]
        for entry in everyone:
            entry.connect()
        for name, entries in rows.items():
            for entry in entries * ROUNDS:
                entry.take_turn()
            report(name, entries)
        for entry in everyone:
            entry.pair.kill()  # They end side by side too.
    return not any(entry.error for entry in everyone)


def report(name: str, entries: list[Entry]) -> None:
    own, *peers = entries
    theirs = [statistics.median(peer.times) for peer in peers if not peer.error]
    ratio = f"{min(theirs) / statistics.median(own.times):.2f}" if theirs and not own.error else "-"
    print(f"| {' | '.join([name, *(entry.figure() for entry in entries), ratio])} |", flush=True)
    for entry in entries:
        if entry.error:
            print(entry.error, file=sys.stderr, flush=True)


def find_contenders(case: Case) -> list[Contender]:
    found = [ours(case)]
    try:
        importlib.import_module("nixl")
        found += tensor_peers()
    except ImportError as error:
        print(f"NIXL is left out, as it cannot be imported: {error}")
    path = filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")])
    shared = {"PYTHONPATH": ":".join(path), "OMP_NUM_THREADS": "1"}
    return [replace(each, environment=each.environment | shared) for each in found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regex, for the rows' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shrink", type=int, choices=[1, 10, 100], default=1, help="for a trial")
    options = parser.parse_args()

    changed_settings("POLYRAIL_", "UCX_", "PYTORCH_", "CUDA_VISIBLE", "CUDA_LAUNCH_BLOCKING")
    kind = Case("cuda_ipc" if options.device == "cuda" else "shm", 1, 8, options.device)
    cases = [
        (name, replace(kind, pages=pages, page_bytes=size).shrunk(options.shrink))
        for name, (pages, size) in ROWS.items()
        if re.search(options.rows, name)
    ]
    if not cases:
        parser.error(f"no row matches '{options.rows}'")
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        parser.error("it needs two cores")
    contenders = find_contenders(kind)

    shrunk = f", at 1/{options.shrink} of each size" if options.shrink > 1 else ""
    print(f"Tensors on '{options.device}'{shrunk}: the median of n transfers, each checked.")
    print("The ratio is the best peer's time over ours.\n")
    names = ["case", *(contender.name for contender in contenders), "ratio"]
    print(f"| {' | '.join(names)} |\n{'|---' * len(names)}|", flush=True)
    # Most of the time goes into importing PyTorch, so about one process starts on each core.
    step = max(1, round(len(cpus) / (2 * len(contenders))))
    passed = [
        measure(dict(cases[start : start + step]), contenders, (cpus[0], cpus[-1]))
        for start in range(0, len(cases), step)
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except re.error as error:
        sys.exit(f"gpu_python.py: {error}")
