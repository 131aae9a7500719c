"""Every row and its target. To add a row, add a line to one of the lists at the end."""

from dataclasses import replace
from itertools import product
from typing import Any

import python.cases
from cases import Case, Memory, Rail, Test
from links.cases import stall_budget_ms
from links.hosts import CUTS, Cut
from mpi.peers import PEERS, Route

from comparison import hardships, runs
from comparison.row import Mean, Row, Run

SIZES = [8, 44, 200, 1500, 12_000, 50_000, 700_000, 20_000_000]
MEDIUM_SIZES = [20_000, 50_000, 200_000, 1_000_000]
EAGER_BYTES = 16 << 10
RAILS: list[Rail] = ["shm", "tcp"]
MESSAGE_TESTS: list[Test] = ["latency", "bandwidth"]
TRANSFERS: list[Test] = ["write", "read"]
ROUTES: list[tuple[Rail, Memory]] = [("shm", "shared"), ("shm", "malloc"), ("tcp", "malloc")]


def within(factor: float) -> float:
    """The target of a row that may take at most so many times its peer's time."""
    return 1 / factor


def row(interface: str, case: Case, ours: Run, peers: dict[str, Run], *tags: str) -> Row:
    """The name spells out the case, and `tags` tell rows of one case apart."""
    words = [interface, case.rail, case.test]
    words += ["allocate" if case.memory == "shared" else "malloc"] * case.one_sided
    words += ["idle"] * case.idle + ["fall-back"] * case.fall_back + [*tags]
    words.append(f"{case.pages}x{case.size}" if case.pages > 1 else str(case.size))
    latency = case.test == "latency"
    return Row("/".join(words), ours, peers, shown="time" if latency else "rate", size=case.size)


def held(plain: Row, target: float, **fields: Any) -> Row:
    return replace(plain, target=target, **fields)


def over_ucx(case: Case, target: float = 1) -> Row:
    peers = {"ucx": runs.ucx_perftest(case)}
    if case.one_sided and (case.rail, case.memory) == ("shm", "malloc"):
        # Through its rings, UCX saves the system call that attach takes for each transfer.
        peers["ucx without attach"] = runs.ucx_perftest(replace(case, fall_back=True))
    return held(row("cpp", case, runs.perf(case), peers), target)


def over_bare(case: Case, mechanism: str, target: float, slow: bool = False) -> Row:
    peers = {f"bare {mechanism}": runs.bare(mechanism, case.size)}
    return held(row("cpp", case, runs.perf(case), peers, "bare"), target, slow=slow)


def over_contiguous(case: Case, target: float, slow: bool = False) -> Row:
    peers = {"our contiguous write": runs.contiguous(case)}
    return held(row("cpp", case, runs.perf(case), peers), target, slow=slow)


def idiom_over_ucx(idiom: str, case: Case, target: float = 1) -> Row:
    peers = {"ucx": runs.ucx_idiom(idiom, case)}
    if case.size > EAGER_BYTES:
        peers["ucx without attach"] = runs.ucx_idiom(idiom, replace(case, fall_back=True))
    return held(row("cpp", case, runs.polyrail_idiom(idiom, case), peers, f"by-{idiom}"), target)


def idiom_over_poll(idiom: str, case: Case, target: float) -> Row:
    ours, peers = runs.polyrail_idiom(idiom, case), {"our poll": runs.polyrail_idiom("poll", case)}
    return held(row("cpp", case, ours, peers, f"by-{idiom}", "own"), target)


def over_provider(case: Case) -> Row:
    peers = {f"libfabric {case.rail}": runs.libfabric(case.rail, case)}
    return row("libfabric", case, runs.libfabric("polyrail", case), peers)


def under_mpi(case: Case, target: float = 1) -> Row:
    timed = (case.rail, case.test, case.size, case.window)
    peers = {peer: runs.open_mpi(peer, *timed) for peer in PEERS[case.rail]}
    return held(row("mpi", case, runs.open_mpi(None, *timed), peers), target)


def mpi_pattern(rail: Rail, pattern: str, size: int, window: int) -> Row:
    """The peers are UCX and Open MPI's own transport, which are what an MPI runs on by default."""
    timed = (rail, pattern, size, window)
    peers = {peer: runs.open_mpi(peer, *timed) for peer in PEERS[rail] if peer != "libfabric"}
    mean = Mean(f"mpi/{rail}/patterns", MPI_MEAN_TARGETS[rail])
    name = f"{mean.name}/{pattern}{'-burst' * (window > 1 and pattern != 'bandwidth')}/{size}"
    target = MPI_PATTERN_TARGETS.get((rail, pattern, size), 1)
    ours = runs.open_mpi(None, *timed)
    return Row(name, ours, peers, target, "rate" if window > 1 else "time", size, mean=mean)


def under_mpi_on_links(size: int, target: float) -> Row:
    route: Route = "links"
    peers = {peer: runs.open_mpi(peer, route, "bandwidth", size, 8) for peer in PEERS[route]}
    peers["bare streams"] = runs.bare_links(size)
    ours = runs.open_mpi(None, route, "bandwidth", size, 8)
    return Row(f"mpi/links/bandwidth/{size}", ours, peers, target, size=size, slow=True)


def from_python(rail: Rail, pages: int, size: int, target: float, allocate: bool = False) -> Row:
    case = python.cases.Case(rail, pages, size)
    ours = runs.python_transfer(python.cases.ours(case, allocate=allocate), case)
    peers = {peer.name: runs.python_transfer(peer, case) for peer in python.cases.peers(case)}
    memory: Memory = "shared" if allocate else "malloc"
    named = Case(rail, "pages" if pages > 1 else "write", size, memory, pages=pages)
    return held(row("python", named, ours, peers), target, alone=True)


def under_nixl(rail: Rail, test: Test, pages: int, size: int, target: float, *tags: str) -> Row:
    """The stock wheel on polyrail, beside the same on UCX. The tag "tuned" picks that peer."""
    case, operation = python.cases.Case(rail, pages, size), test.upper()
    peer = (python.cases.tuned_nixl if "tuned" in tags else python.cases.default_nixl)(case)
    ours, theirs = (
        runs.python_transfer(contender.given(operation=operation), case)
        for contender in (python.cases.nixl_on_polyrail(case), peer)
    )
    plain = row("nixl", Case(rail, test, size, pages=pages), ours, {peer.name: theirs}, *tags)
    return held(plain, target, alone=True)


def python_over_cpp(rail: Rail, size: int, target: float) -> Row:
    case = python.cases.Case(rail, 1, size)
    ours = runs.python_transfer(python.cases.ours(case), case)
    peers = {"our C++": runs.native_write(case)}
    return held(row("python", Case(rail, "write", size), ours, peers, "own"), target, alone=True)


def python_call(name: str) -> Row:
    return Row(
        f"python/call/{name}", runs.python_call(name), {"1 us": runs.budget(1000)}, 1, "time"
    )


def on_distant_links(round_trips_ms: tuple[int, int], size: int, target: float) -> Row:
    name = f"python/links/bandwidth/{round_trips_ms[0]}+{round_trips_ms[1]}ms/{size}"
    ours = hardships.distant_stream(round_trips_ms, size)
    peers = {"bare streams": hardships.distant_bare(round_trips_ms, size)}
    return Row(name, ours, peers, target, size=size, slow=True, needs="package")


def within_budget(name: str, ours: Run, budget_ms: int, **fields: Any) -> Row:
    peers = {f"{budget_ms} ms": runs.budget(1e6 * budget_ms)}
    return Row(name, ours, peers, shown="time", slow=True, **fields)


def behind_large(size: int, budget_ms: int) -> Row:
    name, ours = f"python/links/behind-large/{size}", hardships.behind_large(size)
    return within_budget(name, ours, budget_ms, size=size, needs="package")


def after_cut(cut: Cut) -> Row:
    return within_budget(f"cpp/links/stall/{cut}", hardships.added_stall(cut), stall_budget_ms(cut))


def over_idle_target(case: Case, period_ms: int, target: float) -> Row:
    ours = hardships.polled_pages(case, period_ms)
    peers = {"our idle target": hardships.polled_pages(case, 0)}
    return held(row("python", case, ours, peers, f"polls-{period_ms}ms"), target, needs="package")


def messages(sizes: list[int]) -> list[Case]:
    return [Case(*each) for each in product(RAILS, MESSAGE_TESTS, sizes)]


PING = Case("shm", "latency", 8)
BURST = Case("shm", "bandwidth", 8)
# At the other sizes, the target for messages is to be ahead of every peer.
CPP_TARGETS = {
    PING: within(0.85),
    BURST: 3,
    Case("shm", "bandwidth", 700_000): 1.6,
    Case("shm", "bandwidth", 20_000_000): 1.6,
    Case("tcp", "bandwidth", 8): 10,
}
MPI_TARGETS = {
    PING: within(0.9),
    BURST: 2,
    Case("shm", "bandwidth", 700_000): 1.5,
    Case("shm", "bandwidth", 20_000_000): 1.5,
}
MPI_PATTERN_TARGETS: dict[tuple[Rail, str, int], float] = {
    (case.rail, case.test, case.size): MPI_TARGETS[case] for case in (PING, BURST)
}
MPI_MEAN_TARGETS = {"shm": 0.7, "tcp": 0.6}
# Each pattern of mpi_perf, with its window and its sizes.
MPI_PATTERNS = [
    ("latency", 1, [8, 1500, 12_000, 50_000, 150_000, 4_000_000]),
    ("any-source", 1, [8, 50_000]),
    ("probe", 1, [8, 1500, 50_000]),
    ("bandwidth", 64, [8, 1500, 50_000]),
    ("bandwidth", 8, [1_000_000]),
    ("exchange", 1, [8, 12_000, 100_000, 4_000_000]),
    ("strided", 1, [1024, 64_000, 2_000_000]),
    ("allreduce", 1, [8, 64_000, 4_000_000]),
    ("alltoall", 1, [8, 64_000, 2_000_000]),
    *((pattern, 1, [8, 64_000, 2_000_000]) for pattern in ("put", "get")),
    *((pattern, 64, [8]) for pattern in ("put", "get")),
    ("fetch-and-op", 1, [8]),
]


def message_rows(sizes: list[int]) -> list[Row]:
    return [
        *(over_ucx(case, CPP_TARGETS.get(case, 1)) for case in messages(sizes)),
        *(over_provider(case) for case in messages(sizes)),
        *(under_mpi(case, MPI_TARGETS.get(case, 1)) for case in messages(sizes)),
    ]


OTHER_MESSAGE_ROWS = [
    over_bare(Case("tcp", "latency", 8), "tcp-ping-pong", within(1.05)),
    over_bare(Case("tcp", "bandwidth", 700_000), "tcp-stream", 0.9),
    *(over_ucx(Case("shm", "bandwidth", size, fall_back=True), 1.3) for size in SIZES[-3:]),
    *(
        over_bare(Case("tcp", "latency", size), "tcp-ping-pong", within(1.15))
        for size in [*MEDIUM_SIZES, 4_000_000]
    ),
    under_mpi_on_links(15_000_000, 0.95),
]

MPI_PATTERN_ROWS = [
    mpi_pattern(rail, pattern, size, window)
    for rail, (pattern, window, sizes) in product(RAILS, MPI_PATTERNS)
    for size in sizes
]

IDIOM_ROWS = [
    idiom_over_poll("wait", PING, within(1.15)),
    idiom_over_poll("shared", PING, within(1.3)),
    idiom_over_poll("peek", PING, within(1.4)),
    idiom_over_poll("shared", BURST, within(1.6)),
    *(idiom_over_ucx(idiom, PING) for idiom in ("poll", "wait", "shared", "peek")),
    *(idiom_over_ucx(idiom, BURST) for idiom in ("poll", "shared")),
    *(idiom_over_ucx("poll", Case("shm", "latency", size), within(0.7)) for size in MEDIUM_SIZES),
    *(
        idiom_over_ucx("exchange", Case("shm", "latency", size), 1.3)
        for size in (70_000, 700_000, 8_000_000)
    ),
]

ONE_SIDED_ROWS = [
    *(over_ucx(Case(rail, "atomic", 8, memory)) for rail, memory in ROUTES),
    *(
        over_ucx(Case(rail, test, size, memory))
        for (rail, memory), test, size in product(ROUTES, TRANSFERS, (8, 12_000, 700_000))
    ),
    *(over_bare(Case("shm", t, 700_000, "shared"), "memcpy-two-cores", 0.85) for t in TRANSFERS),
    *(over_bare(Case("shm", t, 700_000, "shared", idle=True), "memcpy", 0.9) for t in TRANSFERS),
    over_bare(Case("shm", "write", 700_000), "attach", 0.8),
    over_bare(Case("shm", "write", 400_000_000, "shared"), "memcpy-two-cores", 0.85, slow=True),
    over_bare(Case("shm", "write", 400_000_000), "attach", 0.85, slow=True),
    over_bare(Case("tcp", "write", 400_000_000), "tcp-stream", 0.85, slow=True),
    *(over_contiguous(Case(r, "pages", 576, m, pages=35_000), 0.5) for r, m in ROUTES),
    *(over_contiguous(Case(r, "pages", 4200, m, pages=5000), 0.8) for r, m in ROUTES),
    *(over_contiguous(Case(r, "pages", 4200, m, pages=95_000), 0.8, slow=True) for r, m in ROUTES),
]

PYTHON_ROWS = [
    *(from_python(rail, 100_000, 576, 5) for rail in RAILS),
    *(from_python(rail, 30_000, 16_000, 1.5) for rail in RAILS),
    *(from_python(rail, 1, 700_000_000, 1.1) for rail in RAILS),
    from_python("shm", 100_000, 576, 5, allocate=True),
    from_python("shm", 30_000, 16_000, 1.5, allocate=True),
    from_python("shm", 1, 700_000_000, 1, allocate=True),
    *(python_over_cpp(rail, 700_000_000, 0.95) for rail in RAILS),
    *(python_call(f"write-{kind}") for kind in ("pointer", "bytes", "numpy", "torch")),
    *(python_call(name) for name in ("write-pages", "send", "receive", "wait")),
]

NIXL_PAGES = [(50_000, 576), (16_000, 4096), (8000, 16_384), (2000, 65_536)]
NIXL_ROWS = [
    *(under_nixl(r, t, *pages, 2) for r, t, pages in product(RAILS, TRANSFERS, NIXL_PAGES)),
    *(under_nixl("shm", t, *pages, 1.4, "tuned") for t, pages in product(TRANSFERS, NIXL_PAGES)),
]

HARDSHIP_ROWS = [
    *(on_distant_links((1, far_ms), 8 << 20, 0.9) for far_ms in (20, 80)),
    behind_large(40 << 10, 20),
    *(after_cut(cut) for cut in CUTS),
    *(
        over_idle_target(Case(rail, test, 512, pages=65_536), period_ms, within(1.5))
        for rail, test, period_ms in product(RAILS, TRANSFERS, (2, 4, 30))
    ),
]


def all_rows(sizes: list[int]) -> list[Row]:
    return [
        *message_rows(sizes),
        *OTHER_MESSAGE_ROWS,
        *MPI_PATTERN_ROWS,
        *IDIOM_ROWS,
        *ONE_SIDED_ROWS,
        *PYTHON_ROWS,
        *NIXL_ROWS,
        *HARDSHIP_ROWS,
    ]
