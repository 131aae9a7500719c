"""What is compared under Open MPI, each peer's best settings, and polyrail's targets."""

from dataclasses import dataclass
from typing import Literal

from cases import MIB, Case, Tool

Route = Literal["shm", "loopback", "links"]

LINK_MEGABITS = (1000, 250)
TCP_SIZES = [1 << power for power in (3, 6, 9, 12, 14, 16, 18, 20, 23, 26)]

UCX = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "btl": "self"}
# Looking for device memory slows both of Open MPI's ways to libfabric.
OFI_MTL = {"pml": "cm", "mtl": "ofi", "btl": "self", "mtl_ofi_disable_hmem": "1"}
OFI_BTL = {"pml": "ob1", "btl": "ofi,self", "btl_ofi_mode": "2", "btl_ofi_disable_hmem": "1"}
OWN_TCP = {"pml": "ob1", "btl": "tcp,self"}


def peer(parameters: dict[str, str], **variables: str) -> list[str]:
    """The options of mpirun for these MCA parameters and environment variables."""
    options = [word for item in parameters.items() for word in ("--mca", *item)]
    return options + [word for item in variables.items() for word in ("-x", "=".join(item))]


def libfabric(parameters: dict[str, str], provider: str) -> list[str]:
    return peer(parameters | {"opal_common_ofi_provider_include": provider})


PEERS: dict[Route, dict[Tool, list[str]]] = {
    "shm": {
        "ucx": peer(UCX, UCX_TLS="sm,self"),
        # The other way demands a provider that reaches other hosts, which shm does not.
        "libfabric": libfabric(OFI_BTL, "shm"),
        "open-mpi": peer({"pml": "ob1", "btl": "sm,self"}),
    },
    "loopback": {
        "ucx": peer(UCX, UCX_TLS="tcp,self", UCX_NET_DEVICES="lo"),
        "libfabric": libfabric(OFI_MTL, "tcp"),
        "open-mpi": peer(OWN_TCP | {"btl_tcp_if_include": "lo"}),
    },
    "links": {
        "ucx": peer(UCX, UCX_TLS="tcp,self", UCX_NET_DEVICES="net0,net1", UCX_MAX_RNDV_RAILS="2"),
        # It is told the links' rates, which polyrail has to find out.
        "open-mpi": peer(
            OWN_TCP
            | {"btl_tcp_if_include": "net0,net1"}
            | {f"btl_tcp_bandwidth_net{n}": str(rate) for n, rate in enumerate(LINK_MEGABITS)}
        ),
    },
}
# What polyrail may use, if not everything, and what it must turn out to have used.
RAILS: dict[Route, tuple[str | None, set[str]]] = {
    "shm": (None, {"shm"}),
    "loopback": ("tcp:lo", {"tcp:lo"}),
    "links": ("tcp:net0,tcp:net1", {"tcp:net0", "tcp:net1"}),
}


@dataclass(frozen=True)
class MpiCase(Case):
    """`peer_target` holds against each peer, and so against the best of them."""

    route: Route = "shm"
    peer_target: float | None = None

    @property
    def window(self) -> int:
        return min(8, super().window) if self.route == "links" else super().window

    @property
    def rivals(self) -> dict[Tool, float | None]:
        rivals: dict[Tool, float | None] = {"bare": self.bare_target} if self.bare_target else {}
        rivals |= dict.fromkeys(PEERS[self.route], self.peer_target)
        return rivals | {"ucx": self.ucx_target or self.peer_target}


def all_cases(tcp_sizes: list[int]) -> dict[str, list[MpiCase]]:
    """By name. The cases of one name are timed in one job."""
    cases = [
        MpiCase("shm-latency", "shm", "latency", 8, ucx_target=1),
        MpiCase("shm-rate", "shm", "bandwidth", 8, peer_target=1.2),
        MpiCase("shm-1m", "shm", "bandwidth", MIB, peer_target=1.5),
        MpiCase("shm-64m", "shm", "bandwidth", 64 * MIB, peer_target=1.5),
        *(
            MpiCase(f"tcp-{test}", "tcp", test, size, route="loopback", peer_target=1)
            for test in ("latency", "bandwidth")
            for size in tcp_sizes
        ),
        MpiCase("links", "tcp", "bandwidth", 16 * MIB, route="links", bare_target=0.95),
    ]
    return {case.name: [same for same in cases if same.name == case.name] for case in cases}
