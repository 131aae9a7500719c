"""The ways to time one library on one workload. Each function here gives a `Run`."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import mpi.pair
import python.cases
from cases import Case, Rail
from command_line import BUILD
from links.bare import bare_sum
from links.hosts import Link, two_hosts
from mpi.peers import LINK_MEGABITS, Route
from runners import RunError, json_lines

from comparison import ucx
from comparison.row import Rig, Run, Timer

DRIVERS = BUILD / "drivers" / "bin"


def rate_of(rig: Rig, command: list[object], settings: dict[str, str] | None = None) -> float:
    """Runs `bare` or a driver, whose last words are the same."""
    (result,) = json_lines([*command, rig.seconds, rig.cpu_list], settings, rig.seconds)
    return float(result["messages_per_s"])


def polyrail_settings(rail: Rail) -> dict[str, str]:
    """Shared memory is timed with the default rails, so TCP is open beside it."""
    return {"POLYRAIL_RAILS": "tcp"} if rail == "tcp" else {}


def on_library_of(build: Path) -> dict[str, str]:
    """Puts polyrail_driver on this build's library, whichever one it was linked with."""
    return {"LD_PRELOAD": str(build / "lib" / "libpolyrail.so")}


def perf(case: Case) -> Run:
    def timer(rig: Rig) -> float:
        command: list[object] = [rig.build / "bin" / "polyrail", "perf", case.test, "--json"]
        command += [f"--size={case.size}", f"--window={case.window}", f"--memory={case.memory}"]
        command += [f"--seconds={rig.seconds}", f"--cpus={rig.cpu_list}"]
        if case.test == "pages":
            command.append(f"--pages={case.pages}")
        if case.idle:
            command.append("--target=idle")
        bounce = {"POLYRAIL_SHM_COPY": "bounce"} if case.fall_back else {}
        (result,) = json_lines(command, polyrail_settings(case.rail) | bounce, rig.seconds)
        used = {rail["name"].partition(":")[0] for rail in result["rails"] if rail["bytes"]}
        if used != {case.rail}:
            raise RunError(f"it should use {case.rail}, but used {sorted(used)}")
        return float(result["messages_per_s"])

    return lambda rig: partial(timer, rig)


def contiguous(case: Case) -> Run:
    """Our own write of a paged transfer's bytes in one piece, counted in pages."""
    whole = perf(replace(case, test="write", size=case.size * case.pages, pages=1))
    return lambda rig: lambda: whole(rig)() * case.pages


def ucx_perftest(case: Case) -> Run:
    def start(rig: Rig) -> Timer:
        make = partial(ucx.Perftest, case, rig.cpus, rig.seconds)
        return rig.for_all_rounds.get(("ucx", case), lambda: nullcontext(make())).rate

    return start


def bare(mechanism: str, size: int) -> Run:
    return lambda rig: partial(rate_of, rig, [DRIVERS / "bare", mechanism, size])


def driver(library: str, idiom: str, case: Case) -> list[object]:
    return [DRIVERS / f"{library}_driver", "time", idiom, case.window, case.size]


def polyrail_idiom(idiom: str, case: Case) -> Run:
    command, rails = driver("polyrail", idiom, case), polyrail_settings(case.rail)

    def timed(rig: Rig) -> float:
        # With another soname, the loader would quietly take the current library instead.
        program = (DRIVERS / "polyrail_driver").read_bytes()
        if not any(
            each.name.encode() in program for each in rig.build.glob("lib/libpolyrail.so.*")
        ):
            raise RunError(f"{rig.build} is of another release, so the driver cannot load it")
        return rate_of(rig, command, rails | on_library_of(rig.build))

    return lambda rig: partial(timed, rig)


def ucx_idiom(idiom: str, case: Case) -> Run:
    return lambda rig: partial(rate_of, rig, driver("ucx", idiom, case), ucx.settings(case))


def libfabric(provider: str, case: Case) -> Run:
    """Every provider runs under the libfabric that came with Open MPI 5."""

    def start(rig: Rig) -> Timer:
        settings = {"FI_PROVIDER": provider, "LD_LIBRARY_PATH": str(BUILD / "ompi5" / "lib")}
        if provider == "polyrail":
            settings |= {"FI_PROVIDER_PATH": str(rig.build / "lib")} | polyrail_settings(case.rail)
        return partial(rate_of, rig, driver("fabric", "poll", case), settings)

    return start


def test_links(rig: Rig) -> list[Link]:
    """The links between two test hosts. The last is for MPI's launcher."""
    return rig.for_all_rounds.get("links", lambda: two_hosts([*LINK_MEGABITS, 1000]))


def open_mpi(peer: str | None, route: Route, pattern: str, size: int, window: int) -> Run:
    """With no peer, Open MPI runs on polyrail. A job serves all the rows of one round."""
    case = f"{pattern}:{size}" + f":{window}" * (window > 1)

    def start(rig: Rig) -> Timer:
        library = peer or rig.build
        job = partial(mpi.pair.start_pair, route, library, test_links(rig), rig.cpus, rig.seconds)
        return partial(rig.for_round.get(("mpi", route, library), job).rate, case)

    return start


def bare_links(size: int) -> Run:
    """The sum of what one plain TCP stream carries on each link."""
    return lambda rig: lambda: bare_sum(test_links(rig)[:-1]) / size


def on_package_of(build: Path) -> dict[str, str]:
    return {"PYTHONPATH": f"{Path(__file__).parent.parent}:{build / 'python'}"}


def python_transfer(contender: python.cases.Contender, whole: python.cases.Case) -> Run:
    def start(rig: Rig) -> Timer:
        from python.pair import start_pair  # Only Python's rows have NumPy installed.

        case = whole.shrunk(rig.shrink)
        environment = contender.environment | on_package_of(rig.build)
        if contender.options.get("preloaded"):
            environment["LD_PRELOAD"] = str(rig.build / "lib" / "libpolyrail-ucp.so")
        placed = replace(contender, environment=environment)
        pair = rig.for_all_rounds.get(
            (start, rig.build), lambda: start_pair(case, placed, rig.cpus)
        )
        return lambda: pair.rate(rig.seconds) / whole.page_bytes

    return start


def native_write(whole: python.cases.Case) -> Run:
    """`polyrail perf write` of the bytes that Python moves."""

    def timer(rig: Rig) -> float:
        assert whole.rail != "cuda_ipc"
        size = whole.shrunk(rig.shrink).bytes
        return perf(Case(whole.rail, "write", size))(rig)() * size / whole.page_bytes

    return lambda rig: partial(timer, rig)


def python_call(name: str) -> Run:
    """One process times all the calls of a round. It has one thread, so placement cannot matter."""

    def start(rig: Rig) -> Timer:
        command = ["taskset", "-c", rig.cpus[0], sys.executable, "-P", "-m", "python.calls"]
        measure = partial(json_lines, command, on_package_of(rig.build))
        (costs,) = rig.for_round.get(("calls", rig.build), lambda: nullcontext(measure()))
        return lambda: 1e9 / float(costs[name])

    return start


def budget(nanoseconds: float) -> Run:
    """Stands in for the peer of a row that is held to a fixed time."""
    return lambda _: lambda: 1e9 / nanoseconds
