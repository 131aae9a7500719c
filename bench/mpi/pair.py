"""Two ranks of mpi_perf under Open MPI 5, which sleep until they are given a case to time."""

import json
import os
import select
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from tempfile import TemporaryDirectory

from command_line import BUILD
from links.hosts import Link
from runners import PATIENCE_SECONDS

from mpi.jobs import Job, Launch, Mpi, traffic_in
from mpi.peers import PEERS, RAILS, Route

# UCX lists interfaces from /sys, which shows those of the namespace that mounted it.
WITH_OWN_SYSFS = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sys /sys && exec "$@"', "sh"]


@dataclass(frozen=True)
class Pair:
    job: Job
    cases: list[FileIO]  # Each rank reads one of these pipes.
    results: FileIO

    def rate(self, case: str) -> float:
        """Messages per second, for a case as mpi_perf's command line spells it."""
        for pipe in self.cases:
            pipe.write(f"{case}\n".encode())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.job.process.poll() is None and time.monotonic() < deadline:
            # Some peers print warnings between the results.
            if select.select([self.results], [], [], 1)[0] and (
                line := self.results.readline()
            ).startswith(b"{"):
                return float(json.loads(line)["messages_per_s"])
        self.job.process.terminate()  # Later cases then fail at once.
        raise self.job.failure(f"gave no result for {case}")


def launch(route: Route, options: list[str], program: list[object], links: list[Link]) -> Launch:
    """Every job starts on a test host, since Open MPI finds no libfabric tcp on lo alone."""
    mpi = Mpi(BUILD / "ompi5" / "bin" / "mpirun")
    options = ["--bind-to", "none", *options]
    if route == "links":
        return mpi.on_two_hosts(links[-1], 2, *options, *WITH_OWN_SYSFS, *program)
    return mpi.on_one_host(2, *options, *program).under(*links[0].sender.command())


@contextmanager
def start_pair(
    route: Route, library: str | Path, links: list[Link], cpus: tuple[int, int], seconds: float
) -> Iterator[Pair]:
    """`library` is a peer's name, or a build of polyrail. The last link is for the launcher."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="polyrail-pipes-")))
        pipes = []
        for name in ("0", "1", "results"):
            os.mkfifo(folder / name)
            # Opening both ends of a pipe does not wait for the other side.
            pipes.append(stack.enter_context(FileIO(folder / name, "r+")))
        # mpirun would give each host's first core to its rank, and the test hosts share theirs.
        pin = f"taskset -c $((OMPI_COMM_WORLD_RANK ? {cpus[1]} : {cpus[0]}))"
        script = f'exec {pin} "$@" <"$0/$OMPI_COMM_WORLD_RANK" >"$0/results"'
        program: list[object] = ["sh", "-c", script, folder, BUILD / "mpi_perf-ompi5", seconds, "-"]
        allowed, expected = RAILS[route]
        if isinstance(library, Path):
            command = launch(route, [], program, links).on_polyrail(library, allowed)
        else:
            command = launch(route, PEERS[route][library], program, links)

        pair = Pair(stack.enter_context(command.start()), pipes[:2], pipes[2])
        pair.rate("latency:1")  # The answer shows that both ranks have started.
        yield pair
        for pipe in pair.cases:
            pipe.close()
        pair.job.finish(PATIENCE_SECONDS)
        used = {line.rail for line in traffic_in(pair.job.errors) if line.moved}
        if isinstance(library, Path) and used != expected:
            raise pair.job.failure(f"should use {sorted(expected)}, but used {sorted(used)}")
