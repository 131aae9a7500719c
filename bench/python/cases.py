"""A transfer from Python, and each library's best settings for it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cases import Rail

# NumPy asks for huge pages, which neither PyTorch's tensors nor the C++ side's malloc() get.
ORDINARY_MEMORY = {"NUMPY_MADVISE_HUGEPAGE": "0"}


@dataclass(frozen=True)
class Case:
    rail: Rail | Literal["cuda_ipc"]
    pages: int
    page_bytes: int
    device: Literal["cpu", "cuda"] | None = None  # With one, the pool is a PyTorch tensor there.

    @property
    def bytes(self) -> int:
        return self.pages * self.page_bytes

    def shrunk(self, factor: int) -> "Case":
        if self.pages > 1:
            return replace(self, pages=self.pages // factor)
        return replace(self, page_bytes=self.page_bytes // factor // 8 * 8)


@dataclass(frozen=True)
class Contender:
    """`options` are for the library's `End`, in on_LIBRARY.py."""

    name: str
    library: Literal["polyrail", "nixl", "mooncake", "gloo"]
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)

    def given(self, **options: Any) -> "Contender":
        return replace(self, options=self.options | options)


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
    options: dict[str, Any] = {"backend": {"ucx_error_handling_mode": "none"}, "batch": 1000}
    environment = {"UCX_TLS": "posix,self"}
    if case.page_bytes >= 8192:
        options["operation"] = "READ" if case.pages > 1 else "WRITE"
        environment |= {"UCX_POSIX_SEG_SIZE": "33k", "UCX_POSIX_FIFO_SIZE": "256"}
    return Contender("nixl, tuned", "nixl", options, environment)


def ours(case: Case, *, allocate: bool = False) -> Contender:
    """Without `allocate`, it has the same kind of memory as the peers."""
    environment = {"POLYRAIL_RAILS": "tcp"} if case.rail == "tcp" else {}
    return Contender("polyrail", "polyrail", {"allocate": allocate}, environment)


def default_nixl(case: Case) -> Contender:
    only_tcp = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
    return Contender("nixl", "nixl", environment=only_tcp if case.rail == "tcp" else {})


def nixl_on_polyrail(case: Case) -> Contender:
    """The stock wheel, called as `default_nixl()` is. Whoever runs it preloads the UCP library."""
    return Contender("nixl on polyrail", "nixl", {"preloaded": True}, ours(case).environment)


def tensor_peers() -> list[Contender]:
    """Unless it may miss a peer's death, UCX sends NIXL's notifications over TCP."""
    unguarded = {"backend": {"ucx_error_handling_mode": "none"}}
    return [Contender("nixl", "nixl"), Contender("nixl, no error handling", "nixl", unguarded)]


def peers(case: Case) -> list[Contender]:
    tuned = [] if case.rail == "tcp" else [tuned_nixl(case)]
    return [default_nixl(case), *tuned, MOONCAKE, GLOO]
