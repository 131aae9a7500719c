"""Two processes that play the ends of one library's transfers, each on a core of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runners import PATIENCE_SECONDS, RunError

from python.cases import ORDINARY_MEMORY, Case, Contender
from python.side import Role

# Long enough for both ends to hear when to start.
NOTICE_SECONDS = 0.003


@dataclass(frozen=True)
class Pair:
    name: str
    bytes: int
    processes: list[subprocess.Popen[Any]]
    controls: list[Connection]
    log: Path
    patience: float
    seeds: Iterator[int] = field(default_factory=count)

    def connect(self) -> None:
        """Introduces the ends to each other, and warms them up by one transfer."""
        with self.turn():
            self.ask(self._answers()[::-1])
            self.transfer()

    def ask(self, questions: Sequence[object]) -> list[Any]:
        """Puts one question to each end, and returns their answers."""
        self.tell(questions)
        return self._answers()

    def tell(self, messages: Sequence[object]) -> None:
        for control, message in zip(self.controls, messages, strict=True):
            with suppress(ConnectionError):  # An end that has gone is noticed by its answer.
                control.send(message)

    def rate(self, seconds: float) -> float:
        """Bytes per second, over as many transfers as take that long."""
        times: list[float] = []
        with self.turn():
            while sum(times) < seconds:
                times.append(self.transfer())
        return self.bytes * len(times) / sum(times)

    def transfer(self) -> float:
        """The seconds for one transfer, with page lists of its own. Its bytes are then checked."""
        seed = next(self.seeds)
        self.ask([seed, seed])
        start = time.monotonic() + NOTICE_SECONDS
        end: float = max(self.ask([start, start]))
        self.ask([None, None])
        return end - start

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Some libraries poll while they have nothing to do, so a pair is stopped between turns."""
        self._signal(signal.SIGCONT)
        yield
        self._signal(signal.SIGSTOP)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _answers(self) -> list[Any]:
        answers: dict[object, Any] = {}
        try:
            while waiting := [control for control in self.controls if control not in answers]:
                if not (ready := wait(waiting, self.patience)):
                    raise self._failure("hung")
                answers |= {control: control.recv() for control in waiting if control in ready}
        except (EOFError, ConnectionError):
            raise self._failure("failed") from None
        return [answers[control] for control in self.controls]

    def _signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def _failure(self, what: str) -> RunError:
        return RunError(f"{self.name} {what}:\n{self.log.read_text(errors='replace')[-4000:]}")


@contextmanager
def launch_pair(
    case: Case, contender: Contender, cpus: tuple[int, int], patience: float = PATIENCE_SECONDS
) -> Iterator[Pair]:
    """The ends start in the background, and the pair is yet to be connected."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="polyrail-python-"))
        pair = Pair(contender.name, case.bytes, [], [], Path(folder, "log"), patience)
        log = stack.enter_context(pair.log.open("w"))
        for _ in cpus:
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "python.side", str(theirs.fileno())],
                    env={**os.environ, **ORDINARY_MEMORY, **contender.environment},
                    pass_fds=[theirs.fileno()],
                    stdout=log,
                    stderr=log,
                )
            pair.processes.append(stack.enter_context(process))
            stack.callback(process.kill)
            pair.controls.append(stack.enter_context(ours))
        pair.tell([Role(case, contender, cpu == cpus[0], cpu, folder) for cpu in cpus])
        yield pair


@contextmanager
def start_pair(case: Case, contender: Contender, cpus: tuple[int, int]) -> Iterator[Pair]:
    """Connected, and warmed up by one transfer."""
    with launch_pair(case, contender, cpus) as pair:
        pair.connect()
        yield pair
