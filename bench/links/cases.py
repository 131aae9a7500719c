"""The cases, the figures that each yields in a round, and the targets for those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from links.hosts import CUTS, Cut
from links.trials import EQUAL_LINKS, Trials

# One link carries the control frames, and which is the library's choice. So each takes its turn.
VICTIMS = range(len(EQUAL_LINKS))
# What `polyrail perf` allows messages of 16 MiB by default.
FULL_WINDOW = 16


@dataclass(frozen=True)
class Figure:
    """A target bounds a percentage from below, and a time from above."""

    name: str
    unit: Literal["%", "ms", "s"]
    target: float | None = None

    def worst(self, values: list[float]) -> float:
        return min(values) if self.unit == "%" else max(values)

    def meets(self, value: float) -> bool:
        return self.target is None or self.worst([value, self.target]) == self.target


Readings = Iterator[tuple[Figure, float]]


def stall_budget_ms(cut: Cut) -> int:
    return 5 if cut.startswith("down") else 20


@dataclass
class Round:
    trials: Trials

    @cached_property
    def undisturbed_ms(self) -> float:
        return self.trials.stall_ms(cut=None)

    def steady(self, megabits: tuple[int, ...]) -> Readings:
        full, single = self.trials.percent_of_sum(megabits, [FULL_WINDOW, 1])
        yield Figure("of the sum of bare TCP", "%", 99), full
        yield Figure("the same at window 1", "%"), single

    def slowed(self) -> Readings:
        for victim in VICTIMS:
            percent = self.trials.percent_after_slowing(victim)
            yield Figure("of the new sum, from 1 s on", "%", 90), percent

    def cut(self, cut: Cut) -> Readings:
        added = Figure("added stall", "ms", stall_budget_ms(cut))
        for victim in VICTIMS:
            yield added, self.trials.stall_ms(cut, victim) - self.undisturbed_ms

    def returned(self, cut: Cut) -> Readings:
        for victim in VICTIMS:
            yield (
                Figure("until it has its share", "s", 2),
                self.trials.seconds_to_return(cut, victim),
            )

    def undisturbed(self) -> Readings:
        yield Figure("longest stall", "ms"), self.undisturbed_ms


Case = Callable[[Round], Readings]

STRIPING: dict[str, Case] = {
    "equal": partial(Round.steady, megabits=EQUAL_LINKS),
    "unequal": partial(Round.steady, megabits=(1000, 250)),
    "four": partial(Round.steady, megabits=(1000, 500, 250, 100)),
    "slowed": Round.slowed,
}
FAILOVER: dict[str, Case] = {
    "undisturbed": Round.undisturbed,
    **{cut: partial(Round.cut, cut=cut) for cut in CUTS},
}
RETURN: dict[str, Case] = {
    "return-down": partial(Round.returned, cut="down-own"),
    "return-drop": partial(Round.returned, cut="drop-both"),
}
CASES = STRIPING | FAILOVER | RETURN
GROUPS = {
    "striping": list(STRIPING),
    "failover": list(FAILOVER),
    "return": list(RETURN),
    "all": list(CASES),
}
