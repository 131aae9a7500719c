"""What is compared, and the targets that polyrail is held to."""

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Literal

Rail = Literal["shm", "tcp"]
Test = Literal["latency", "bandwidth", "write", "read", "pages"]
Memory = Literal["malloc", "shared"]
# "contiguous" is polyrail itself, writing the bytes of a paged transfer in one piece.
Tool = Literal["polyrail", "ucx", "bare", "contiguous", "libfabric", "open-mpi"]

MIB = 1 << 20
LARGE_WRITE = 400_000_000
MANY_PAGES = 100_000
SWEEP_SIZES = [1 << power for power in range(3, 27)]
# A cliff: doubling the size leaves less than this share of the bytes per second.
CLIFF = 0.8


@dataclass(frozen=True)
class Case:
    """One workload. A target bounds polyrail's latency from above, or its rate from below."""

    name: str
    rail: Rail
    test: Test
    size: int
    ucx_target: float | None = None
    bare_target: float | None = None
    mechanism: str | None = None  # the name that the `bare` program knows it by
    either: bool = False  # meeting one of the two targets is enough
    memory: Memory = "malloc"
    idle: bool = False  # the target of a one-sided test makes no calls, instead of polling
    pages: int = 1  # in one transfer, each of `size` bytes
    contiguous_target: float | None = None
    fall_back: bool = False  # as where cross-memory attach is denied

    @property
    def one_sided(self) -> bool:
        return self.test not in ("latency", "bandwidth")

    @property
    def window(self) -> int:
        """The transfers in flight: the default of `polyrail perf`, with its cap."""
        return (
            1 if self.test == "latency" else max(1, min(64, 256 * MIB // (self.size * self.pages)))
        )

    @property
    def rivals(self) -> dict[Tool, float | None]:
        """The tools that polyrail is compared with, and the target against each."""
        rivals: dict[Tool, float | None] = {}
        if self.ucx_target or not self.one_sided:
            rivals["ucx"] = self.ucx_target
        if self.mechanism:
            rivals["bare"] = self.bare_target
        if self.contiguous_target:
            rivals["contiguous"] = self.contiguous_target
        return rivals


MESSAGE_CASES = [
    Case("shm-latency", "shm", "latency", 8, 0.9, 1.15, "flag", either=True),
    Case("shm-rate", "shm", "bandwidth", 8, ucx_target=2),
    Case("shm-1m", "shm", "bandwidth", MIB, ucx_target=1.6, mechanism="attach"),
    Case("shm-64m", "shm", "bandwidth", 64 * MIB, ucx_target=1.6, mechanism="attach"),
    Case("tcp-latency", "tcp", "latency", 8, 1.05, 1.1, "tcp-ping-pong"),
    Case("tcp-rate", "tcp", "bandwidth", 8, ucx_target=10),
    Case("tcp-1m", "tcp", "bandwidth", MIB, bare_target=0.9, mechanism="tcp-stream"),
]

FALL_BACK_CASES = [
    Case(f"fall-back-{name}", "shm", "bandwidth", size, ucx_target=1, fall_back=True)
    for name, size in {"64k": MIB // 16, "1m": MIB, "64m": 64 * MIB}.items()
]


def mapped_cases(test: Test) -> list[Case]:
    """1 MiB of allocate() memory: one core copies it if the target is idle, and else two."""
    case = Case(f"{test}-1m", "shm", test, MIB, 1.2, 0.85, "memcpy-two-cores", memory="shared")
    idle = replace(case, ucx_target=None, bare_target=0.9, mechanism="memcpy", idle=True)
    return [replace(idle, name=f"{test}-1m-idle"), case]


def large_cases(route: str, rail: Rail, memory: Memory, mechanism: str) -> list[Case]:
    """One contiguous write against the bare mechanism, and shuffled pages against such a write."""
    write = Case(f"write-400mb-{route}", rail, "write", LARGE_WRITE, memory=memory)
    paged = replace(write, test="pages", pages=MANY_PAGES)
    return [
        replace(write, bare_target=0.85, mechanism=mechanism),
        replace(paged, name=f"pages-4k-{route}", size=4096, contiguous_target=0.7),
        replace(paged, name=f"pages-576-{route}", size=576, contiguous_target=0.4),
    ]


ONE_SIDED_CASES = [
    *mapped_cases("write"),
    *mapped_cases("read"),
    Case("write-1m-malloc", "shm", "write", MIB, bare_target=0.8, mechanism="attach"),
    *large_cases("shared", "shm", "shared", "memcpy-two-cores"),
    *large_cases("malloc", "shm", "malloc", "attach"),
    *large_cases("tcp", "tcp", "malloc", "tcp-stream"),
]

# The most that posting MANY_PAGES pages may take for each.
POSTING_TARGET_NS = 10

SWEEPS: dict[str, Test] = {"sweep-bandwidth": "bandwidth", "sweep-latency": "latency"}

# The most that each figure of the `footprint` program may be.
FOOTPRINT_TARGETS = {
    "first_endpoint_bytes": 8 * MIB,
    "further_endpoint_bytes": 8 * MIB,
    "shm_connected_endpoint_bytes": 8 * MIB,
    "tcp_connected_endpoint_bytes": 8 * MIB,
    "unused_peer_bytes": 256,
    "shm_wait_percent": 1,
    "tcp_wait_percent": 1,
}


def sweep(name: str, sizes: list[int]) -> list[Case]:
    """Shared memory at each size, where polyrail must never be behind UCX."""
    return [Case(name, "shm", SWEEPS[name], size, ucx_target=1) for size in sizes]


@dataclass(frozen=True)
class Outcome:
    """Each tool's messages per second, round by round. A round trip is two, and a page one."""

    case: Case
    rates: dict[Tool, list[float]]

    def rate(self, tool: Tool) -> float:
        return median(self.rates[tool])

    def ratios(self, rival: Tool) -> list[float]:
        """Polyrail's latency, or rate, over the rival's in the same round."""
        pairs = zip(self.rates["polyrail"], self.rates[rival], strict=True)
        if self.case.test == "latency":
            return [theirs / ours for ours, theirs in pairs]
        return [ours / theirs for ours, theirs in pairs]

    def ratio(self, rival: Tool) -> float:
        return median(self.ratios(rival))

    def meets(self, rival: Tool, target: float) -> bool:
        ratio = self.ratio(rival)
        return ratio <= target if self.case.test == "latency" else ratio >= target

    @property
    def met(self) -> bool:
        targets = self.case.rivals.items()
        verdicts = [self.meets(rival, target) for rival, target in targets if target is not None]
        return any(verdicts) if self.case.either else all(verdicts)


def cliffs(outcomes: list[Outcome]) -> list[int]:
    """The sizes in a sweep where only polyrail falls off. Where both do, a cache has run out."""

    def falls(tool: Tool, before: Outcome, after: Outcome) -> bool:
        return after.rate(tool) * after.case.size < CLIFF * before.rate(tool) * before.case.size

    return [
        after.case.size
        for before, after in pairwise(outcomes)
        if falls("polyrail", before, after) and not falls("ucx", before, after)
    ]
