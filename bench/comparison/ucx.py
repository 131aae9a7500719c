"""UCX's best settings for each case, and ucx_perftest with the pinning and window that we get."""

import csv
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cases import Case
from command_line import BUILD
from runners import PATIENCE_SECONDS, RunError, listening, output_of

PROGRAM = BUILD / "ucx" / "bin" / "ucx_perftest"
PORT = 13337
TESTS = {
    "latency": "tag_lat",
    "bandwidth": "tag_bw",
    "write": "ucp_put_bw",
    "read": "ucp_get",
    "atomic": "ucp_fadd",
}


def settings(case: Case) -> dict[str, str]:
    if case.rail == "tcp":
        return {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    if case.one_sided and case.memory == "shared":
        # UCX then maps its own memory, as allocate() does. With "sm" it would use attach.
        return {"UCX_TLS": "posix,self"}
    # ucx_perftest has UCX allocate the target's memory, which its peer could then map.
    heap = {"UCX_ALLOC_PRIO": "heap"} if case.one_sided else {}
    # UCX has no TCP to poll, which is in its favour: polyrail keeps its TCP rail open.
    return {"UCX_TLS": "posix,sysv,self" if case.fall_back else "sm"} | heap


def parse_ucx(output: str) -> float:
    """The mean messages per second of a whole run, from the output of `ucx_perftest -f -v`."""
    rows = list(csv.DictReader(line for line in output.splitlines() if line.count(",") == 7))
    if not rows or "overall_mr" not in rows[-1]:
        raise RunError(f"ucx_perftest printed no result:\n{output}")
    # These say the same, rounded differently: whole messages per second, and whole nanoseconds.
    rate, nanoseconds = float(rows[-1]["overall_mr"]), 1e3 * float(rows[-1]["overall_lat"])
    return rate if rate > nanoseconds else 1e9 / nanoseconds


def run_perftest(
    program: Path,
    client_options: Sequence[object],
    server_options: Sequence[object],
    environment: Mapping[str, str],
    patience: float,
) -> float:
    """The messages per second of one run, whose client and server meet on loopback."""
    both = [str(program), "-p", str(PORT)]
    with subprocess.Popen(
        [*both, *map(str, server_options)],
        env={**os.environ, **environment},
        stdout=subprocess.DEVNULL,
    ) as server:
        try:
            deadline = time.monotonic() + patience
            while not listening(PORT):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunError("the ucx_perftest server did not start")
                time.sleep(0.005)
            client = [*both, "127.0.0.1", "-f", "-v", *client_options]
            rate = parse_ucx(output_of(client, environment, patience=patience))
            server.wait(patience)
        finally:
            server.kill()
    return rate


class Perftest:
    """ucx_perftest takes a count, not a time, so each count comes from the last run's rate."""

    def __init__(self, case: Case, cpus: tuple[int, int], seconds: float) -> None:
        self.case, self.cpus, self.seconds = case, cpus, seconds
        overhead, bandwidth = (1e-6, 6e9) if case.rail == "shm" else (2e-5, 1e9)
        self.last_rate = 1 / (overhead + case.size / bandwidth)
        self.rate()  # The first count is a guess, so that run only calibrates.

    def rate(self) -> float:
        case = self.case
        messages = self.last_rate * self.seconds
        iterations = max(4, round(messages / 2 if case.test == "latency" else messages))
        client: list[object] = ["-c", self.cpus[0], "-t", TESTS[case.test], "-s", case.size]
        client += ["-O", case.window, "-n", iterations, "-w", max(2, iterations // 4)]
        server, patience = ["-c", self.cpus[1]], PATIENCE_SECONDS + 10 * self.seconds
        self.last_rate = run_perftest(PROGRAM, client, server, settings(case), patience)
        return self.last_rate
