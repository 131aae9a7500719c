"""Where a test's job runs, and what polyrail must then have carried."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
# For each route, POLYRAIL_RAILS and the rails that must carry the bytes. shm has to win over TCP.
ROUTES = {
    "shm": ("shm,tcp:lo", {"shm"}),
    "tcp": ("tcp:lo", {"tcp:lo"}),
    "hosts": ("shm,tcp:net0,tcp:net1", {"tcp:net0", "tcp:net1"}),
    "guest": ("verbs:rxe0,verbs:rxe2", {"verbs:rxe0", "verbs:rxe2"}),
}


@dataclass(frozen=True)
class Setting:
    build: Path
    mpi: Mpi
    route: str
    ranks: int
    # On two hosts: polyrail's links, and last one for the launcher, which is never cut.
    links: Sequence[Link] = ()

    def plain(self, *words: object) -> Launch:
        """On the MPI's own choice of transport."""
        if self.links:
            return self.mpi.on_two_hosts(self.links[-1], self.ranks, *words).under(**SHARING_CORES)
        return self.mpi.on_one_host(self.ranks, *words).under(**SHARING_CORES)

    def on_polyrail(self, launch: Launch) -> Launch:
        return launch.on_polyrail(self.build, ROUTES[self.route][0])

    @contextmanager
    def start(self, *words: object, files: Mapping[str, str] | None = None) -> Iterator[Job]:
        with self.on_polyrail(self.plain(*words)).start(files) as job:
            yield job

    def expect_traffic(self, job: Job, least_bytes: int) -> list[Traffic]:
        """Every rank took part, on just the route's rails, and at least so much moved."""
        lines = [line for line in traffic_in(job.errors) if line.moved and line.rail != "self"]
        rails = ROUTES[self.route][1] | ({"shm"} if self.links and self.ranks > 2 else set())
        expect(job, {line.rail for line in lines} == rails, f"use just {sorted(rails)}")
        ranks = {line.rank for line in lines}
        expect(job, ranks == set(range(self.ranks)), "report the traffic of each rank")
        # Both ends count a message, but only one a direct read or write.
        moved = sum(line.moved for line in lines)
        expect(job, moved >= least_bytes, f"move {least_bytes} bytes by polyrail, but {moved}")
        return lines


def expect(job: Job, truth: object, what: str) -> None:
    if not truth:
        raise job.failure(f"did not {what}")


@contextmanager
def set_up(build: Path, mpi: Mpi, route: str, ranks: int) -> Iterator[Setting]:
    if route != "hosts":
        yield Setting(build, mpi, route, ranks)
        return
    with two_hosts([LINK_MEGABITS] * 3) as links:
        yield Setting(build, mpi, route, ranks, links)
