"""UCX's own benchmark runs each of its UCP tests that polyrail serves."""

import socket
import time
from pathlib import Path

from mpi.jobs import Launch, traffic_in
from runners import RunError, listening

ITERATIONS = 50
PATIENCE_SECONDS = 60
SMALL, LARGE = 8, 300_000
WITH_PAYLOADS = ["tag_lat", "tag_bw", "tag_sync_lat", "tag_sync_bw", "ucp_am_lat", "ucp_am_bw"]
WITH_PAYLOADS += ["ucp_put_lat", "ucp_put_bw", "ucp_get"]
# Each case is a test, its size, and further options.
CASES: list[tuple[str, int, list[str]]] = [
    *((test, size, []) for test in WITH_PAYLOADS for size in (SMALL, LARGE)),
    *(
        (test, size, [])
        for test in ("ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap")
        for size in (4, 8)
    ),
    ("tag_bw", LARGE, ["-D", "iov,iov"]),
    ("tag_bw", SMALL, ["-U"]),  # It probes before each receive.
    ("tag_lat", SMALL, ["-C"]),  # It receives under a wildcard.
    ("tag_lat", SMALL, ["-I", "-E", "sleep"]),
    ("tag_bw", SMALL, ["-M", "multi"]),
    ("ucp_am_lat", SMALL, ["-H", "24"]),
]


def run_case(build: Path, words: list[object], rails: str) -> dict[str, int]:
    """Gives the bytes that both ends have counted, for each rail."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    moved: dict[str, int] = {}

    def launch(*more: object) -> Launch:
        # UCX's own libraries would otherwise spend half a second on patching the C library.
        plain = Launch([*words, "-p", port, *more], {"UCX_MEM_EVENTS": "no"})
        return plain.on_polyrail(build, rails)

    with launch().start() as server:
        while not listening(port) and server.process.poll() is None:
            time.sleep(0.005)
        with launch("127.0.0.1").start() as client:
            for job in (client, server):
                job.finish(PATIENCE_SECONDS)
                for line in traffic_in(job.errors):
                    moved[line.rail] = moved.get(line.rail, 0) + line.moved
            if "Final:" not in client.output:
                raise client.failure("gave no result")
    return {rail: count for rail, count in moved.items() if count}


def passes(build: Path, program: Path) -> None:
    for rails, rail in [("shm,tcp:lo", "shm"), ("tcp:lo", "tcp:lo")]:
        for test, size, options in CASES:
            words: list[object] = ["-t", test, "-s", size, "-n", ITERATIONS, "-w", 5, *options]
            moved = run_case(build, [program, *words], rails)
            if set(moved) != {rail} or moved[rail] < size * ITERATIONS:
                raise RunError(f"{words} should have used {rail}, but polyrail carried {moved}")
        print(f"{len(CASES)} cases passed on {rail}")
