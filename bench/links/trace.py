"""What `polyrail perf --trace` wrote, and the figures that follow from it.

All times are those of time.monotonic(), which both test hosts share.
"""

import json
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

# A link carries its share once it has this much of it, over a span of this length.
ENOUGH_OF_SHARE = 0.9
SHARE_SECONDS = 0.2


@dataclass(frozen=True)
class Sample:
    time: float
    delivered: int  # bytes in order, so far
    stall_ms: float  # the longest since the sample before
    carried: dict[str, int]  # each rail's bytes so far
    states: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> Self:
        fields = json.loads(line)
        return cls(
            time=fields["clock_s"],
            delivered=fields["bytes_delivered"],
            stall_ms=fields["longest_stall_ms"],
            carried={rail["name"]: rail["bytes"] for rail in fields["rails"]},
            states={rail["name"]: rail["state"] for rail in fields["rails"]},
        )


@dataclass(frozen=True)
class Span:
    """What passed between two samples. Rates are in bytes per second."""

    first: Sample
    last: Sample

    @property
    def seconds(self) -> float:
        return self.last.time - self.first.time

    @property
    def delivery_rate(self) -> float:
        return (self.last.delivered - self.first.delivered) / self.seconds

    def rate(self, rail: str) -> float:
        return (self.last.carried[rail] - self.first.carried[rail]) / self.seconds

    def share(self, rail: str) -> float:
        total = sum(map(self.rate, self.last.carried))
        return self.rate(rail) / total if total else 0


@dataclass(frozen=True)
class Trace:
    samples: list[Sample]

    def nearest(self, time: float) -> Sample:
        return min(self.samples, key=lambda sample: abs(sample.time - time))

    def spans(self, seconds: float) -> list[Span]:
        """The whole run, cut into pieces of about this length."""
        start, end = self.samples[0].time, self.samples[-1].time
        edges = [self.nearest(start + i * seconds) for i in range(int((end - start) / seconds) + 1)]
        return [Span(*pair) for pair in pairwise(edges) if pair[0] is not pair[1]]

    def span(self, start: float, seconds: float) -> Span:
        """At least this long, unless the run ended first."""
        first = self.nearest(start)
        later = (sample for sample in self.samples if sample.time >= first.time + seconds)
        return Span(first, next(later, self.samples[-1]))

    def longest_stall_ms(self, since: float) -> float:
        return max(sample.stall_ms for sample in self.samples if sample.time >= since)

    def seconds_to_share(self, rail: str, share: float, since: float) -> float:
        """Until the end of the first span in which the rail carries its share. Else infinity."""
        for sample in self.samples:
            if since <= sample.time <= self.samples[-1].time - SHARE_SECONDS:
                span = self.span(sample.time, SHARE_SECONDS)
                if span.share(rail) >= ENOUGH_OF_SHARE * share:
                    return span.last.time - since
        return math.inf
