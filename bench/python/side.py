"""One end of a transfer, as every library has to play it, and the process that runs one.

The time runs from a moment that both ends agree on until the later of them is done. What depends
on the page lists is inside it. Registering memory, connecting, clearing and checking are not.
"""

import importlib
import os
import sys
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from runners import RunError

from python.cases import Case, Contender

Words = NDArray[np.uint64]
Pages = NDArray[np.int64]

ODD = np.uint64(0x9E3779B97F4A7C15)
STEP_WORDS = 1 << 15  # filling and checking stay in the cache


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
        self.pool = self.allocate(role.case.bytes // 8)

    def allocate(self, words: int) -> Words:
        return np.empty(words, np.uint64)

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


def fill(pool: Words) -> None:
    """No two words are equal, and none is zero."""
    for start in range(0, len(pool), STEP_WORDS):
        part = pool[start : start + STEP_WORDS]
        np.multiply(np.arange(start + 1, start + 1 + len(part), dtype=np.uint64), ODD, out=part)


def check(pool: Words, source: Pages, target: Pages) -> None:
    """Every page of the pool must hold what fill() gave the sender's page that was bound for it."""
    pages = pool.reshape(len(target), -1)
    words = pages.shape[1]
    first = np.empty(len(target), np.uint64)
    first[target] = source.astype(np.uint64) * np.uint64(words) * ODD
    columns = min(words, STEP_WORDS)
    rows = STEP_WORDS // columns
    within = np.arange(1, columns + 1, dtype=np.uint64) * ODD
    for row in range(0, len(pages), rows):
        for column in range(0, words, columns):
            part = pages[row : row + rows, column : column + columns]
            starts = first[row : row + rows, None] + np.uint64(column * int(ODD) % 2**64)
            if not np.array_equal(part, starts + within[: part.shape[1]]):
                raise RunError(f"wrong bytes arrived, in page {row} or one of the next {rows}")


def serve(control: Connection) -> None:
    role: Role = control.recv()
    os.sched_setaffinity(0, {role.cpu})
    side: Side = importlib.import_module(f"python.on_{role.contender.library}").End(role)
    if role.sends:
        fill(side.pool)
    control.send(side.card())
    side.connect(control.recv())
    control.send(None)
    while True:
        shuffle = np.random.default_rng(control.recv()).permutation
        source, target = shuffle(role.case.pages), shuffle(role.case.pages)
        if not role.sends:
            side.pool.fill(0)
        control.send(None)

        start = control.recv()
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
    serve(Connection(int(sys.argv[1])))
