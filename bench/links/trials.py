"""The experiments. Each gets new hosts, so that none inherits another's state."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runners import RunError

from links.bare import bare_sum
from links.hosts import Cut, two_hosts
from links.load import verified_load

EQUAL_LINKS = (1000, 1000)
# Small enough that the time of one message, 4 to 9 ms, hides no stall.
SMALL_MESSAGES = "--size=1M"
SETTLE_SECONDS = 0.5
# Long enough for a silent link to be closed, so that the cost of that counts too.
OUTAGE_SECONDS = 1.5
RETURN_SECONDS = 2.5


@dataclass(frozen=True)
class Trials:
    """`victim` is the number of the link that suffers."""

    polyrail: Path

    def percent_of_sum(self, megabits: Sequence[int], windows: Sequence[int]) -> list[float]:
        """Of 16 MiB messages at each window, by the figure that `perf` itself prints."""
        rates = []
        with two_hosts(megabits) as links:
            bare = bare_sum(links)
            for window in windows:
                options = ["--size=16M", f"--window={window}", "--json"]
                with verified_load(self.polyrail, links[0], 1, *options) as load:
                    load.finish()
                    rates.append(json.loads(load.output)["bytes_per_s"])
        return [100 * rate / bare for rate in rates]

    def percent_after_slowing(self, victim: int) -> float:
        """Of the new sum, in the second that begins one second after a link slows tenfold."""
        with two_hosts(EQUAL_LINKS) as links:
            with verified_load(self.polyrail, links[0], SETTLE_SECONDS + 2, SMALL_MESSAGES) as load:
                slowed = load.wait_until(SETTLE_SECONDS)
                links[victim].shape(links[victim].megabits // 10)
                trace = load.finish()
            if trace.samples[-1].time < slowed + 2:
                raise RunError("the run ended too soon after the link slowed: is the machine busy?")
            return 100 * trace.span(slowed + 1, 1).delivery_rate / bare_sum(links)

    def stall_ms(self, cut: Cut | None, victim: int = 0) -> float:
        """The longest gap in delivery from the cut to the end of the run. The link stays cut."""
        # The last window of messages takes a further 0.3 to 0.6 s.
        seconds = SETTLE_SECONDS + OUTAGE_SECONDS - 0.5
        with (
            two_hosts(EQUAL_LINKS) as links,
            verified_load(self.polyrail, links[0], seconds, SMALL_MESSAGES) as load,
        ):
            began = load.wait_until(SETTLE_SECONDS)
            if cut:
                links[victim].cut(cut)
            done = load.wait_until(0)
            trace = load.finish()
        if trace.samples[-1].time < done:
            raise RunError("the run ended before the cut: is the machine busy?")
        return trace.longest_stall_ms(since=began)

    def seconds_to_return(self, cut: Cut, victim: int) -> float:
        """From mending a link until it carries its share."""
        seconds = SETTLE_SECONDS + OUTAGE_SECONDS + RETURN_SECONDS - 0.3
        with (
            two_hosts(EQUAL_LINKS) as links,
            verified_load(self.polyrail, links[0], seconds, SMALL_MESSAGES) as load,
        ):
            load.wait_until(SETTLE_SECONDS)
            links[victim].cut(cut)
            mended = load.wait_until(SETTLE_SECONDS + OUTAGE_SECONDS)
            links[victim].mend(cut)
            return load.finish().seconds_to_share(links[victim].rail, 1 / len(links), mended)
