"""Starts an MPI job on this host or on two test hosts, and reads what polyrail says it carried."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from links.hosts import Link
from runners import RunError

# Ranks that share their cores with other work can be a hundred times slower.
PATIENCE_SECONDS = 240
REPORT = re.compile(
    r"polyrail: traffic of (?:rank (\d+), )?pid \d+, on (\S+): "
    r"sent (\d+), received (\d+), direct (\d+), repeated (\d+), links lost (\d+)"
)
# In a user namespace everybody is root.
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass(frozen=True)
class Traffic:
    """One line of POLYRAIL_REPORT: what one endpoint moved on one rail."""

    rank: int | None
    rail: str
    sent: int
    received: int
    direct: int  # among those sent and received
    repeated: int
    links_lost: int

    @property
    def moved(self) -> int:
        return self.sent + self.received


def traffic_in(text: str) -> list[Traffic]:
    return [
        Traffic(int(rank) if rank else None, rail, *map(int, counts))
        for rank, rail, *counts in REPORT.findall(text)
    ]


@dataclass(frozen=True)
class Job:
    """A command that is under way, in a folder of its own."""

    process: subprocess.Popen[bytes]
    folder: Path

    @property
    def output(self) -> str:
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def errors(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    def finish(self, seconds: float = PATIENCE_SECONDS) -> None:
        try:
            status = self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise self.failure("hung") from None
        if status != 0:
            raise self.failure(f"ended with status {status}")

    def failure(self, what: str) -> RunError:
        return RunError(f"{self.process.args!r} {what}:\n{self.output}{self.errors}")


@dataclass(frozen=True)
class Launch:
    """A command line, and what it adds to the environment."""

    words: Sequence[object]
    environment: Mapping[str, str] = field(default_factory=dict)

    def under(self, *words: object, **environment: str) -> "Launch":
        return Launch([*words, *self.words], {**self.environment, **environment})

    def on_polyrail(self, build: Path, rails: str | None, *options: str) -> "Launch":
        chosen = {"POLYRAIL_RAILS": rails} if rails else {}
        run = [build / "bin" / "polyrail", "run", *options, "--"]
        return self.under(*run, POLYRAIL_REPORT="on", **chosen)

    @contextmanager
    def start(self, files: Mapping[str, str] | None = None) -> Iterator[Job]:
        """`files` are written to the job's folder first."""
        with TemporaryDirectory(prefix="polyrail-mpi-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            for file, text in (files or {}).items():
                (folder / file).write_text(text)
            with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
                process = subprocess.Popen(
                    ["setpriv", "--pdeathsig=TERM", *map(str, self.words)],
                    env={**os.environ, **AS_ROOT, "TMPDIR": name, **self.environment},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                )
            try:
                yield Job(process, folder)
            finally:
                process.terminate()  # a launcher then ends its ranks
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()


@dataclass(frozen=True)
class Mpi:
    """An MPI, by its launcher."""

    launcher: Path
    is_mpich: bool = False

    def on_one_host(self, ranks: int, *words: object) -> Launch:
        return Launch([self.launcher, "-np", ranks, *words])

    def on_two_hosts(self, link: Link, ranks: int, *words: object) -> Launch:
        """Half of the ranks go to each. The launcher's own traffic takes `link`."""
        agent = Path(__file__).resolve().with_name("enter-host")
        hosts = ",".join(f"{link.address(h)}:{ranks // 2}" for h in (link.sender, link.receiver))
        environment = {
            "FAR_NAMESPACE": link.receiver.namespace,
            # Open MPI would split the agent's path at a blank.
            "PATH": f"{agent.parent}:{os.environ['PATH']}",
            "OMPI_MCA_plm_rsh_agent": agent.name,
            "OMPI_MCA_oob_tcp_if_include": link.interface,
            "PRTE_MCA_plm_ssh_agent": agent.name,
            "PRTE_MCA_prte_if_include": link.interface,
        }
        options: list[object] = ["--host", hosts]
        if self.is_mpich:
            options = ["-hosts", hosts, "-iface", link.interface, "-launcher-exec", agent]
        return Launch(
            link.sender.command(self.launcher, *options, "-np", ranks, *words), environment
        )
