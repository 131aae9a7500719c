"""What a row of the comparison is, and what its runs are given."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

Kept = TypeVar("Kept")


class Store(ExitStack):
    """Keeps what several runs share, such as a started job, until it is closed."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, start: Callable[[], AbstractContextManager[Kept]]) -> Kept:
        if key not in self._kept:
            self._kept[key] = self.enter_context(start())
            self.callback(self._kept.pop, key)
        return cast(Kept, self._kept[key])


@dataclass(frozen=True)
class Rig:
    build: Path
    cpus: tuple[int, int]  # The first goes to the side that sends first and keeps the time.
    seconds: float
    shrink: int  # Python's transfers are so many times smaller.
    for_round: Store
    for_all_rounds: Store

    @property
    def cpu_list(self) -> str:
        return f"{self.cpus[0]},{self.cpus[1]}"


# A timer runs once, and gives messages per second. A round trip is two messages, and a page is one.
Timer = Callable[[], float]
# A run does its slow set-up first, so that the placement is measured next to the timing itself.
Run = Callable[[Rig], Timer]


@dataclass(frozen=True)
class Mean:
    """Rows that are also judged by the geometric mean of our time over the best peer's."""

    name: str
    most: float


@dataclass(frozen=True, eq=False)
class Row:
    """`target` is the least that our rate may be over each peer's, and so over the best one's."""

    name: str  # It starts with the interface, and ends with the size if there is one.
    ours: Run
    peers: Mapping[str, Run]
    target: float = 1
    shown: Literal["time", "rate"] = "rate"
    size: int = 0  # A message has so many bytes.
    slow: bool = False  # The row runs only with --slow.
    alone: bool = False  # The row's runs keep too much memory to share their rounds with others.
    needs: str = ""  # bench/wide sets this up, instead of all that the row's interface needs.
    mean: Mean | None = None

    @property
    def interface(self) -> str:
        return self.name.partition("/")[0]
