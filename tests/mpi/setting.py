"""Where a test's job runs, and what polyrail must then have carried."""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from links.hosts import Link, two_hosts
from mpi.jobs import Job, Launch, Mpi, Traffic, traffic_in

# There may be more ranks than cores.
SHARING_CORES = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
LINK_MEGABITS = 1000
UNUSED = "carried nothing"
# For each route, POLYRAIL_RAILS and the rails that must carry the bytes. shm has to win over TCP.
ROUTES = {
    "shm": ("shm,tcp:lo", {"shm"}),
    "tcp": ("tcp:lo", {"tcp:lo"}),
    "hosts": ("shm,tcp:net0,tcp:net1", {"tcp:net0", "tcp:net1"}),
    "guest": ("verbs:rxe0,verbs:rxe2", {"verbs:rxe0", "verbs:rxe2"}),
}
# For each way to polyrail, the options of `polyrail run` and the variables that a user would set.
DOORS: dict[str, tuple[list[str], dict[str, str]]] = {
    "ucp": ([], {}),
    "libfabric": (["--via", "libfabric"], {}),
    # Open MPI's other layer on libfabric, which alone uses the provider's tagged messages.
    "mtl": (
        ["--via", "libfabric"],
        {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_btl_ofi_mode": "0"},
    ),
}


def release_of(launcher: Path) -> str:
    """Such as ompi4 or mpich5."""
    text = subprocess.check_output([launcher, "--version"], text=True)
    return ("mpich" if "HYDRA" in text else "ompi") + str(re.findall(r"(\d+)\.\d", text)[0])


@dataclass(frozen=True)
class Setting:
    build: Path
    mpi: Mpi
    release: str
    door: str
    route: str
    ranks: int
    # On two hosts: polyrail's links, and last one for the launcher, which is never cut.
    links: Sequence[Link] = ()

    def plain(self, *words: object) -> Launch:
        """On the MPI's own choice of transport."""
        if self.links:
            return self.mpi.on_two_hosts(self.links[-1], self.ranks, *words).under(**SHARING_CORES)
        return self.mpi.on_one_host(self.ranks, *words).under(**SHARING_CORES)

    @property
    def hides_hosts(self) -> bool:
        """Only so does an MPICH with shared memory of its own give us a job on one host."""
        return self.release == "mpich5" and not self.links

    def on_polyrail(self, launch: Launch) -> Launch:
        options, variables = DOORS[self.door]
        if self.hides_hosts:
            launch = launch.under(MPIR_CVAR_NOLOCAL="1")
        if self.door == "ucp" and self.mpi.is_mpich:
            # The provider must not be what carries the bytes. Open MPI needs it for windows.
            launch = launch.under("env", "FI_PROVIDER_PATH=.")
        return launch.under(**variables).on_polyrail(self.build, ROUTES[self.route][0], *options)

    @contextmanager
    def start(self, *words: object, files: Mapping[str, str] | None = None) -> Iterator[Job]:
        with self.on_polyrail(self.plain(*words)).start(files) as job:
            yield job

    def expect_traffic(self, job: Job, least_bytes: int) -> list[Traffic]:
        """Every rank took part, on just the route's rails, and at least so much moved."""
        lines = [line for line in traffic_in(job.errors) if line.moved and line.rail != "self"]
        rails = ROUTES[self.route][1]
        used = {line.rail for line in lines}
        if self.links and self.ranks > 2:
            rails = rails | {"shm"}
            if self.release == "mpich5":
                # It keeps most of what passes between neighbours.
                used.add("shm")
                least_bytes //= 4
        expect(job, used == rails, f"use just {sorted(rails)}")
        ranks = {line.rank for line in lines}
        expect(job, ranks == set(range(self.ranks)), "report the traffic of each rank")
        # Both ends count a message, but only one a direct read or write.
        moved = sum(line.moved for line in lines)
        expect(job, moved >= least_bytes, f"move {least_bytes} bytes by polyrail, but {moved}")
        expect(job, UNUSED not in job.errors, "know that polyrail was used")
        return lines


def expect(job: Job, truth: object, what: str) -> None:
    if not truth:
        raise job.failure(f"did not {what}")


@contextmanager
def set_up(build: Path, launcher: Path, door: str, route: str, ranks: int) -> Iterator[Setting]:
    release = release_of(launcher)
    mpi = Mpi(launcher, release.startswith("mpich"))
    with ExitStack() as stack:
        links = stack.enter_context(two_hosts([LINK_MEGABITS] * 3)) if route == "hosts" else []
        yield Setting(build, mpi, release, door, route, ranks, links)
