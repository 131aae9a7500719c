"""Compares a row's runs, like placement with like.

The host can move the two cores nearer or further apart at any time, which changes small-message
figures threefold. The time that a flag takes from one core to the other tells where they are.
"""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from comparison.row import Row

Placement = Literal["near", "far"]

OURS = "polyrail"
BASELINE = "baseline"
# Cores that share a cache pass a flag in about 100 ns, and others in about 300.
FAR_NS = 190


@dataclass(frozen=True)
class Sample:
    rate: float
    started: float  # in seconds
    flag_ns_before: float
    flag_ns_after: float

    @property
    def placement(self) -> Placement | None:
        """There is none if the cores moved during the run."""
        far = self.flag_ns_before >= FAR_NS
        if far != (self.flag_ns_after >= FAR_NS):
            return None
        return "far" if far else "near"


@dataclass(frozen=True)
class Comparison:
    """Every ratio is of our rate over the other's, so above 1 we are better."""

    ratio: float
    ours: float
    theirs: float
    ratios: dict[Placement, list[float]]

    @property
    def pairs(self) -> int:
        return sum(map(len, self.ratios.values()))


def like_pairs(ours: list[Sample], theirs: list[Sample]) -> list[tuple[Sample, Sample]]:
    """Pairs runs of one placement, the closest in time first. No run is in two pairs."""
    candidates = [
        (a, b) for a in ours for b in theirs if a.placement and a.placement == b.placement
    ]
    pairs: list[tuple[Sample, Sample]] = []
    for a, b in sorted(candidates, key=lambda pair: abs(pair[0].started - pair[1].started)):
        if all(a is not c and b is not d for c, d in pairs):
            pairs.append((a, b))
    return pairs


def compare(ours: list[Sample], theirs: list[Sample]) -> Comparison:
    """Where no runs are alike, the figures are of whole rounds, and the count of pairs is zero."""
    alike = like_pairs(ours, theirs)
    pairs = alike or list(zip(ours, theirs, strict=False))
    placements: tuple[Placement, ...] = ("near", "far")
    return Comparison(
        ratio=median(a.rate / b.rate for a, b in pairs),
        ours=median(a.rate for a, _ in pairs),
        theirs=median(b.rate for _, b in pairs),
        ratios={p: [a.rate / b.rate for a, b in alike if a.placement == p] for p in placements},
    )


@dataclass(frozen=True)
class Outcome:
    row: Row
    samples: dict[str, list[Sample]] = field(default_factory=dict)  # by contender
    failures: dict[str, str] = field(default_factory=dict)

    def against(self, name: str) -> Comparison | None:
        ours, theirs = self.samples.get(OURS), self.samples.get(name)
        return compare(ours, theirs) if ours and theirs else None

    def best_peer(self) -> tuple[str, Comparison] | None:
        peers = [(name, found) for name in self.row.peers if (found := self.against(name))]
        return min(peers, key=lambda peer: peer[1].ratio, default=None)

    @property
    def share_of_target(self) -> float:
        best = self.best_peer()
        return best[1].ratio / self.row.target if best else 0

    @property
    def verdict(self) -> str:
        if self.failures:
            return "FAILED"
        if self.share_of_target < 1 and (best := self.best_peer()) and best[1].pairs:
            return "MISSED"
        sure = all((found := self.against(name)) and found.pairs for name in self.row.peers)
        return "met" if sure else "unpaired"
