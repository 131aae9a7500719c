"""One end of a transfer, as every library has to play it, and the process that runs one.

The time runs from a moment that both ends agree on until the later of them is done. What depends
on the page lists is inside it. Registering memory, connecting, clearing and checking are not.
"""

import ctypes
import importlib
import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from python.cases import Case, Contender
from python.pool import Pages, Pool, check, claim_gpu, clear, fill, make_pool

PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Role:
    case: Case
    contender: Contender
    sends: bool
    cpu: int
    folder: str  # for what the two ends share


class Side(ABC):
    """An end has a pool of pages, registered once and used for every transfer."""

    def __init__(self, role: Role) -> None:
        self.case = role.case
        self.options = role.contender.options
        self.sends = role.sends
        self.initiates = role.sends
        self.pool = self.allocate(role.case.bytes // 8)

    def allocate(self, words: int) -> Pool:
        return make_pool(words, self.case.device)

    @abstractmethod
    def card(self) -> Any:
        """What the other end needs to know."""

    @abstractmethod
    def connect(self, card: Any) -> None: ...

    @abstractmethod
    def move(self, source: Pages, target: Pages) -> None:
        """Plays this end's part in copying the sender's pages to the receiver's."""

    def check_route(self) -> None:  # noqa: B027
        """Raises if the library can tell that it went another way than it was meant to."""


def serve(control: Connection) -> None:
    role: Role = control.recv()
    # Pairs with tensors start side by side, so they take their cores only once they have started.
    if role.case.device is None:
        os.sched_setaffinity(0, {role.cpu})
    else:
        importlib.import_module("torch")  # It loads the CUDA runtime, which NIXL does not bring.
    side: Side = importlib.import_module(f"python.on_{role.contender.library}").End(role)
    (fill if role.sends else clear)(side.pool)
    os.sched_setaffinity(0, {role.cpu})
    control.send(side.card())
    side.connect(control.recv())
    control.send(None)
    while True:
        shuffle = np.random.default_rng(control.recv()).permutation
        source, target = shuffle(role.case.pages), shuffle(role.case.pages)
        if not role.sends:
            clear(side.pool)
        control.send(None)

        start = control.recv()
        if side.initiates:
            claim_gpu(side.pool)
        while time.monotonic() < start:
            pass
        side.move(source, target)
        control.send(time.monotonic())

        control.recv()  # both are done, so checking takes nothing from the other
        side.check_route()
        if not role.sends:
            check(side.pool, source, target)
        control.send(None)


if __name__ == "__main__":
    # A process that is stopped between its turns could not notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    serve(Connection(int(sys.argv[1])))
