"""The runs in which something is in the way: distance, a large transfer, a busy target or a cut."""

from contextlib import nullcontext
from functools import partial

from cases import Case, Rail
from links.bare import bare_sum
from links.cases import Round
from links.distant import distant_hosts
from links.hosts import Cut, Host, new_host, two_hosts
from links.trials import Trials
from python import stage

from comparison.row import Rig, Run, Timer
from comparison.runs import on_package_of, polyrail_settings

DISTANT_MEGABITS = 100
SHARED_LINK_MEGABITS = 400
# A stall can be shorter than the undisturbed run's, but a rate needs a time above zero.
LEAST_STALL_MS = 0.1
# A run has to span several of its target's polls.
LEAST_POLLED_SECONDS = 0.2


def play(rig: Rig, hosts: tuple[Host, Host], rail: Rail, scene: str, *arguments: object) -> float:
    settings = polyrail_settings(rail) | on_package_of(rig.build)
    return stage.play(scene, arguments, hosts, rig.cpus, settings)


def distant_stream(round_trips_ms: tuple[int, int], size: int) -> Run:
    def timer(rig: Rig) -> float:
        with distant_hosts(DISTANT_MEGABITS, round_trips_ms) as (link, _):
            return play(rig, (link.sender, link.receiver), "tcp", "stream", size)

    return lambda rig: partial(timer, rig)


def distant_bare(round_trips_ms: tuple[int, int], size: int) -> Run:
    def timer() -> float:
        with distant_hosts(DISTANT_MEGABITS, round_trips_ms) as links:
            # TCP takes a dozen round trips to reach a link's rate.
            return bare_sum(links, warm_up=1.5, timed=1) / size

    return lambda _: timer


def behind_large(size: int) -> Run:
    def timer(rig: Rig) -> float:
        with two_hosts([SHARED_LINK_MEGABITS]) as (link,):
            return play(rig, (link.sender, link.receiver), "tcp", "behind_large", size)

    return lambda rig: partial(timer, rig)


def polled_pages(case: Case, period_ms: int) -> Run:
    """With a period of 0, the target never polls."""

    def timer(rig: Rig) -> float:
        seconds, period = max(rig.seconds, LEAST_POLLED_SECONDS), period_ms / 1e3 or None
        with new_host(1) as host:
            return play(rig, (host, host), case.rail, "pages", case, seconds, period)

    return lambda rig: partial(timer, rig)


def added_stall(cut: Cut) -> Run:
    """Each of two links is cut in turn, and the worse counts. A round has one undisturbed run."""

    def start(rig: Rig) -> Timer:
        fresh = Round(Trials(rig.build / "bin" / "polyrail"))
        shared = rig.for_round.get(("stalls", rig.build), lambda: nullcontext(fresh))
        return lambda: 1e3 / max(LEAST_STALL_MS, *(ms for _, ms in shared.cut(cut)))

    return start
