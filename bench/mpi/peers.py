"""Each peer's best settings under Open MPI, on each route."""

from typing import Literal

Route = Literal["shm", "tcp", "links"]

LINK_MEGABITS = (1000, 250)

UCX = {"pml": "ucx", "osc": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "btl": "self"}
# Looking for device memory slows both of Open MPI's ways to libfabric.
OFI_MTL = {"pml": "cm", "mtl": "ofi", "btl": "self", "mtl_ofi_disable_hmem": "1"}
OFI_BTL = {"pml": "ob1", "btl": "ofi,self", "btl_ofi_mode": "2", "btl_ofi_disable_hmem": "1"}
OWN_SHM = {"pml": "ob1", "osc": "rdma", "btl": "sm,self"}
OWN_TCP = {"pml": "ob1", "osc": "rdma", "btl": "tcp,self"}


def peer(parameters: dict[str, str], **variables: str) -> list[str]:
    """The options of mpirun for these MCA parameters and environment variables."""
    options = [word for item in parameters.items() for word in ("--mca", *item)]
    return options + [word for item in variables.items() for word in ("-x", "=".join(item))]


def libfabric(parameters: dict[str, str], provider: str) -> list[str]:
    return peer(parameters | {"opal_common_ofi_provider_include": provider})


PEERS: dict[Route, dict[str, list[str]]] = {
    "shm": {
        "ucx": peer(UCX, UCX_TLS="sm,self"),
        # Two copies through a ring are faster than attach's system call at many sizes.
        "ucx without attach": peer(UCX, UCX_TLS="posix,sysv,self"),
        # The other way demands a provider that reaches other hosts, which shm does not.
        "libfabric": libfabric(OFI_BTL, "shm"),
        "open-mpi": peer(OWN_SHM),
        "open-mpi without attach": peer(OWN_SHM | {"smsc": "^cma"}),
    },
    "tcp": {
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
    "tcp": ("tcp:lo", {"tcp:lo"}),
    "links": ("tcp:net0,tcp:net1", {"tcp:net0", "tcp:net1"}),
}
