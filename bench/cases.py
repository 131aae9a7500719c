"""A workload, as `polyrail perf` and its peers are given it."""

from dataclasses import dataclass
from typing import Literal

Rail = Literal["shm", "tcp"]
Test = Literal["latency", "bandwidth", "write", "read", "pages", "atomic"]
Memory = Literal["malloc", "shared"]

MIB = 1 << 20


@dataclass(frozen=True)
class Case:
    rail: Rail
    test: Test
    size: int
    memory: Memory = "malloc"
    idle: bool = False  # The target of a one-sided test makes no calls, instead of polling.
    pages: int = 1  # One transfer has so many, each of `size` bytes.
    fall_back: bool = False  # Both sides act as if cross-memory attach were denied.

    @property
    def one_sided(self) -> bool:
        return self.test not in ("latency", "bandwidth")

    @property
    def window(self) -> int:
        """The transfers in flight: the default of `polyrail perf`, with its cap."""
        return (
            1 if self.test == "latency" else max(1, min(64, 256 * MIB // (self.size * self.pages)))
        )
