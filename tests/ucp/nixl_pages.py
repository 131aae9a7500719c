"""The stock NIXL wheel moves verified pages: on one host, over links that are cut, and to a peer
that is killed."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from links.hosts import Cut, Host, Link, two_hosts
from mpi.jobs import Job, Launch, Traffic, traffic_in
from runners import RunError

PATIENCE_SECONDS = 60
VLLM_THREADS = 4
# NIXL splits a transfer of 1,024 pages or more among its threads, and makes a smaller one itself.
MANY, FEW = 2048, 1000
PAGE_BYTES = 16 << 10
# The links are so slow that a transfer is still under way when the test has cut one.
LINK_MEGABITS = 200
BUSY_BYTES = 300_000
# A silent link is given up after little more than a second.
CUT_SECONDS = 1.5
BOTH_LINKS = "tcp:net0,tcp:net1"


@dataclass(frozen=True)
class Engine:
    """A process of engine.py."""

    job: Job
    line: Connection

    def attempt(self, method: str, *arguments: object) -> Any:
        """Gives the method's result, or the error that it raised."""
        try:
            self.line.send((method, arguments))
            if not self.line.poll(PATIENCE_SECONDS):
                raise self.job.failure(f"hung in {method}")
            return self.line.recv()
        except (EOFError, ConnectionError):
            raise self.job.failure(f"died in {method}") from None

    def call(self, method: str, *arguments: object) -> Any:
        if isinstance(result := self.attempt(method, *arguments), Exception):
            raise self.job.failure(f"raised {result} in {method}")
        return result

    def expect(self, truth: object, what: str) -> None:
        if not truth:
            raise self.job.failure(f"did not {what}")

    def wait_to(self, what: str, happened: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not happened():
            self.expect(time.monotonic() < deadline, what)
            time.sleep(0.005)

    def outcome(self) -> str:
        """Waits for the end of its transfer. NIXL gives that only once if it is an error."""
        states: list[str] = []

        def ended() -> bool:
            states.append(str(self.attempt("state")))
            return states[-1] != "PROC"

        self.wait_to("end its transfer", ended)
        return states[-1]

    def shut_down(self) -> list[Traffic]:
        self.call("shut_down")
        self.job.finish(PATIENCE_SECONDS)
        return [line for line in traffic_in(self.job.errors) if line.moved or line.links_lost]


@dataclass(frozen=True)
class Launcher:
    build: Path
    python: Path
    rails: str
    page_bytes: int = PAGE_BYTES
    threads: int = VLLM_THREADS
    environment: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def start(self, host: Host | None = None) -> Iterator[Engine]:
        with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/line")
            listener.listen()
            listener.settimeout(PATIENCE_SECONDS)
            program = [self.python, "-B", Path(__file__).resolve().with_name("engine.py")]
            launch = Launch([*program, f"{folder}/line", self.page_bytes, self.threads])
            launch = launch.on_polyrail(self.build, self.rails)
            with launch.under(*host.command() if host else [], **self.environment).start() as job:
                try:
                    accepted, _ = listener.accept()
                except TimeoutError:
                    raise job.failure("did not start") from None
                with Connection(accepted.detach()) as line:
                    yield Engine(job, line)


@dataclass
class Transfers:
    """Those of one engine, to and from one peer. The peer never learns the engine's metadata."""

    engine: Engine
    peer: Engine
    verified_bytes: int = 0
    seeds: Iterator[int] = field(default_factory=count)

    def __post_init__(self) -> None:
        self.engine.call("connect", *self.peer.call("card"))

    def start(self, operation: str, pages: int) -> tuple[Engine, int]:
        """Gives the engine that the pages go to, and their seed."""
        seed = next(self.seeds)
        reads = operation == "READ"
        source, target = (self.peer, self.engine) if reads else (self.engine, self.peer)
        source.call("fill", seed)
        target.call("clear")
        self.engine.call("start", operation, seed, pages)
        return target, seed

    @contextmanager
    def under_way(self, operation: str, pages: int) -> Iterator[None]:
        """Afterwards, expects every byte in its place, and one notification."""
        target, seed = self.start(operation, pages)
        yield
        outcome = self.engine.outcome()
        self.engine.expect(outcome == "DONE", f"complete a {operation}, but had {outcome}")
        target.expect(target.call("holds", seed, pages), f"get the right bytes by {operation}")
        notes: list[bytes] = []

        def is_notified() -> bool:
            notes.extend(self.peer.call("notifications"))
            return bool(notes)

        self.peer.wait_to("get a notification", is_notified)
        self.peer.expect(notes == [b"%d" % seed], f"get just its notification, but {notes}")
        self.verified_bytes += self.engine.call("bytes_moved")
        self.engine.call("release")

    def move(self, operation: str, pages: int) -> None:
        with self.under_way(operation, pages):
            pass

    def expect_traffic(self, rails: set[str]) -> list[Traffic]:
        """Ends both engines. polyrail has carried every byte that arrived, on just these rails."""
        self.engine.call("disconnect")
        lines = self.engine.shut_down()
        self.peer.shut_down()
        self.engine.expect({line.rail for line in lines} == rails, f"use just {sorted(rails)}")
        moved = sum(line.moved for line in lines)
        self.engine.expect(moved >= self.verified_bytes > 0, f"move {self.verified_bytes} bytes")
        print(f"{self.verified_bytes} bytes were verified, and {sorted(rails)} carried {moved}")
        return lines


def on_one_host(build: Path, python: Path) -> None:
    with_lists = {"NIXL_UCX_SGL_ENABLE": "1"}
    for launcher, rail in [
        (Launcher(build, python, "shm,tcp:lo"), "shm"),
        (Launcher(build, python, "shm,tcp:lo", page_bytes=576, threads=0), "shm"),
        (Launcher(build, python, "tcp:lo", page_bytes=576, environment=with_lists), "tcp:lo"),
    ]:
        with launcher.start() as engine, launcher.start() as peer:
            transfers = Transfers(engine, peer)
            for operation in ("READ", "WRITE"):
                for pages in (1, FEW, MANY):
                    transfers.move(operation, pages)
            transfers.expect_traffic({rail})


@contextmanager
def on_two_hosts(build: Path, python: Path) -> Iterator[tuple[Transfers, list[Link], Launcher]]:
    launcher = Launcher(build, python, BOTH_LINKS)
    with (
        two_hosts([LINK_MEGABITS] * 2) as links,
        launcher.start(links[0].sender) as engine,
        launcher.start(links[0].receiver) as peer,
    ):
        yield Transfers(engine, peer), links, launcher


def wait_until_busy(engine: Engine, link: Link) -> None:
    before = link.bytes_carried()
    engine.wait_to(f"use {link.interface}", lambda: link.bytes_carried() > before + BUSY_BYTES)


def use_until_busy(transfers: Transfers, link: Link) -> None:
    def is_used() -> bool:
        before = link.bytes_carried()
        transfers.move("READ", MANY)
        return link.bytes_carried() > before + MANY * PAGE_BYTES / 4

    transfers.engine.wait_to(f"come back to {link.interface}", is_used)


def while_links_are_cut(build: Path, python: Path) -> None:
    with on_two_hosts(build, python) as (transfers, (first, second), _):
        engine = transfers.engine
        turns: list[tuple[Link, Cut, str]] = [
            (first, "drop-both", "READ"),
            (second, "down-far", "READ"),
            (first, "down-own", "WRITE"),
            (second, "drop-out", "WRITE"),
        ]
        for victim, cut, operation in turns:
            with transfers.under_way(operation, MANY):
                wait_until_busy(engine, victim)
                victim.cut(cut)
                end = time.monotonic() + CUT_SECONDS
                engine.expect(engine.call("state") == "PROC", "have its link cut in mid-transfer")
            transfers.move(operation, FEW)
            time.sleep(max(0, end - time.monotonic()))
            victim.mend(cut)
            use_until_busy(transfers, victim)
            print(f"{victim.interface} was cut ({cut}) in a {operation}, restored, and used again")
        rails = {first.rail, second.rail}
        lost = {line.rail for line in transfers.expect_traffic(rails) if line.links_lost}
        engine.expect(lost == rails, "lose a link on each rail")


def released_early(build: Path, python: Path) -> None:
    """An engine reuses the pages of an aborted request as soon as it has released the transfer."""
    with on_two_hosts(build, python) as (transfers, links, _):
        engine = transfers.engine
        for operation in ("READ", "WRITE"):
            target, seed = transfers.start(operation, FEW)
            wait_until_busy(engine, links[0])
            engine.expect(engine.call("state") == "PROC", "release in mid-transfer")
            engine.call("release")
            target.call("clear")
            time.sleep(0.5)
            target.expect(target.call("holds", seed, 0), f"stay quiet after a {operation}")
            transfers.move(operation, FEW)
        transfers.expect_traffic({link.rail for link in links})


def with_a_killed_peer(build: Path, python: Path) -> None:
    with on_two_hosts(build, python) as (first, links, launcher):
        engine = first.engine

        def lose_peer(transfers: Transfers, operation: str, pages: int) -> None:
            pid = transfers.peer.call("pid")
            transfers.start(operation, pages)
            wait_until_busy(engine, links[0])
            os.kill(pid, signal.SIGKILL)
            outcome = engine.outcome()
            if "RemoteDisconnect" not in outcome:
                raise RunError(f"a {operation} ended with {outcome}:\n{engine.job.errors}")
            print(f"a {operation} of {pages} pages ended with {outcome}")
            engine.call("release")

        lose_peer(first, "READ", MANY)
        with launcher.start(links[0].receiver) as second:
            lose_peer(Transfers(engine, second), "WRITE", FEW)
        with launcher.start(links[0].receiver) as third:
            transfers = Transfers(engine, third)
            transfers.move("READ", MANY)
            transfers.expect_traffic({link.rail for link in links})
