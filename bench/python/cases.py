"""What is compared from Python, each peer's settings, and polyrail's targets."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cases import Rail

CALL_TARGET_NS = 1000
NATIVE_TARGET = 0.95


@dataclass(frozen=True)
class Case:
    """`target` holds against each peer, and so against the best of them."""

    name: str
    rail: Rail
    pages: int
    page_bytes: int
    target: float

    @property
    def bytes(self) -> int:
        return self.pages * self.page_bytes


@dataclass(frozen=True)
class Contender:
    """`options` are for the library's `End`, in on_LIBRARY.py."""

    name: str
    library: Literal["polyrail", "nixl", "mooncake", "gloo"]
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


CASES = {
    f"{name}-{route}": Case(f"{name}-{route}", rail, pages, page_bytes, target)
    for name, pages, page_bytes, target in (
        ("pages-576", 100_000, 576, 5),
        ("pages-16k", 30_000, 16 << 10, 1.5),
        ("tensor", 1, 1 << 30, 1),
    )
    for route, rail in dict[str, Rail](local="shm", tcp="tcp").items()
}

# Neither has another way than TCP between two processes' host memory, short of RDMA.
GLOO = Contender("gloo", "gloo", environment={"GLOO_SOCKET_IFNAME": "lo"})
MOONCAKE = Contender(
    "mooncake",
    "mooncake",
    environment={"MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": str(1 << 20)},
)


def tuned_nixl(case: Case) -> Contender:
    """The best that was found for one host, at the price of not noticing that a peer has died.

    Left to itself, UCX makes a system call for each page. Allowed only posix, it uses its rings.
    """
    options: dict[str, Any] = {"backend": {"ucx_error_handling_mode": "none"}}
    environment = {"UCX_TLS": "posix,self"}
    if case.page_bytes < 8192:
        options["batch"] = 1000
    else:
        options["operation"] = "READ" if case.pages > 1 else "WRITE"
        environment |= {"UCX_POSIX_SEG_SIZE": "33k", "UCX_POSIX_FIFO_SIZE": "256"}
    return Contender("nixl, tuned", "nixl", options, environment)


def contenders(case: Case) -> list[Contender]:
    """The first is the one that is judged. It has the same kind of memory as the peers."""
    if case.rail == "tcp":
        ucx = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
        return [
            Contender("polyrail", "polyrail", environment={"POLYRAIL_RAILS": "tcp"}),
            Contender("nixl", "nixl", environment=ucx),
            MOONCAKE,
            GLOO,
        ]
    return [
        Contender("polyrail", "polyrail"),
        Contender("polyrail, allocate()", "polyrail", {"allocate": True}),
        Contender("nixl", "nixl"),
        tuned_nixl(case),
        MOONCAKE,
        GLOO,
    ]
