"""Runs each tool once on one case, with the same pinning, window and reuse of buffers."""

import csv
import json
import os
import subprocess
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cases import Case, Tool

UCX_PORT = 13337
UCX_ENVIRONMENTS = {
    # With no TCP to poll, which is in UCX's favour: polyrail keeps its TCP rail open.
    "shm": {"UCX_TLS": "sm"},
    "tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"},
}
# UCX's best puts: it then maps its own memory, as allocate() does. With "sm" it uses attach.
UCX_PUT_ENVIRONMENT = {"UCX_TLS": "posix,self"}
# Each library's way without cross-memory attach: two copies, through shared memory.
FALL_BACK_ENVIRONMENT = {"UCX_TLS": "posix,sysv,self", "POLYRAIL_SHM_COPY": "bounce"}
UCX_TESTS = {"latency": "tag_lat", "bandwidth": "tag_bw", "write": "ucp_put_bw"}
UCX_TESTS["read"] = UCX_TESTS["write"]  # reads are held to the same figure as writes
PATIENCE_SECONDS = 120


class RunError(Exception):
    """A tool failed, or measured something else than it was asked to."""


def listening(port: int) -> bool:
    """Whether a TCP socket listens there. Connecting to find out would use up UCX's one accept."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def parse_ucx(output: str) -> float:
    """The mean messages per second of a whole run, from the output of `ucx_perftest -f -v`."""
    rows = list(csv.DictReader(line for line in output.splitlines() if line.count(",") == 7))
    if not rows or "overall_mr" not in rows[-1]:
        raise RunError(f"ucx_perftest printed no result:\n{output}")
    # These say the same, rounded differently: whole messages per second, and whole nanoseconds.
    rate, nanoseconds = float(rows[-1]["overall_mr"]), 1e3 * float(rows[-1]["overall_lat"])
    return rate if rate > nanoseconds else 1e9 / nanoseconds


@dataclass
class Runner:
    """The first CPU goes to the side that sends first and keeps the time."""

    programs: Path
    ucx_perftest: Path
    cpus: tuple[int, int]
    seconds: float
    ucx_rates: dict[Case, float] = field(default_factory=dict)

    def rate(self, tool: Tool, case: Case) -> float:
        """Messages per second. A round trip is two messages, and a page is one."""
        if tool == "contiguous":
            whole = replace(case, test="write", size=case.size * case.pages, pages=1)
            return self._polyrail(whole) * case.pages
        return {"polyrail": self._polyrail, "ucx": self._ucx, "bare": self._bare}[tool](case)

    def json_lines(
        self, program: str, *arguments: object, environment: dict[str, str] | None = None
    ) -> list[dict[str, Any]]:
        output = self._output([self.programs / program, *arguments], environment)
        return [json.loads(line) for line in output.splitlines()]

    def _output(self, command: list[object], environment: dict[str, str] | None = None) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(
            words,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE_SECONDS + 10 * self.seconds,
        )
        if done.returncode != 0:
            raise RunError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    @property
    def cpu_list(self) -> str:
        return f"{self.cpus[0]},{self.cpus[1]}"

    def _polyrail(self, case: Case) -> float:
        options = [f"--size={case.size}", f"--window={case.window}", f"--seconds={self.seconds}"]
        options += [f"--cpus={self.cpu_list}", f"--memory={case.memory}", "--json"]
        if case.test == "pages":
            options.append(f"--pages={case.pages}")
        if case.idle:
            options.append("--target=idle")
        if case.rail == "tcp":
            options.append("--rails=tcp")
        environment = os.environ | (FALL_BACK_ENVIRONMENT if case.fall_back else {})
        (result,) = self.json_lines(
            "polyrail", "perf", case.test, *options, environment=environment
        )
        used = {rail["name"].partition(":")[0] for rail in result["rails"] if rail["bytes"]}
        if used != {case.rail}:
            raise RunError(f"{case.name} should use {case.rail}, but used {sorted(used)}")
        return float(result["messages_per_s"])

    def _bare(self, case: Case) -> float:
        (result,) = self.json_lines("bare", case.mechanism, case.size, self.seconds, self.cpu_list)
        return float(result["messages_per_s"])

    def _ucx_iterations(self, case: Case) -> int:
        """UCX takes a count, not a time: from its last rate on this case, or at first a guess."""
        overhead, bandwidth = (1e-7, 6e9) if case.rail == "shm" else (1e-5, 1e9)
        rate = self.ucx_rates.get(case, 1 / (overhead + case.size / bandwidth))
        messages = rate * self.seconds
        return max(4, round(messages / 2 if case.test == "latency" else messages))

    def _ucx(self, case: Case) -> float:
        settings = UCX_PUT_ENVIRONMENT if case.one_sided else UCX_ENVIRONMENTS[case.rail]
        environment = os.environ | (FALL_BACK_ENVIRONMENT if case.fall_back else settings)
        iterations = self._ucx_iterations(case)
        program = [str(self.ucx_perftest), "-p", str(UCX_PORT)]
        client: list[object] = [*program, "127.0.0.1", "-c", self.cpus[0], "-f", "-v"]
        client += ["-t", UCX_TESTS[case.test], "-s", case.size]
        client += ["-O", case.window, "-n", iterations, "-w", max(2, iterations // 4)]
        with subprocess.Popen(
            [*program, "-c", str(self.cpus[1])], env=environment, stdout=subprocess.DEVNULL
        ) as server:
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not listening(UCX_PORT):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RunError("the ucx_perftest server did not start")
                    time.sleep(0.01)
                self.ucx_rates[case] = parse_ucx(self._output(client, environment))
                server.wait(PATIENCE_SECONDS)
            finally:
                server.kill()
        return self.ucx_rates[case]
