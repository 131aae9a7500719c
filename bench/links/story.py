"""One run of the demo, as text."""

import math
from dataclasses import dataclass

from report import table
from runners import RunError

from links.hosts import Cut, Link
from links.trace import Span, Trace

CUT_WORDS: dict[Cut, str] = {
    "down-own": "goes down at the sender",
    "down-far": "goes down at the receiver",
    "drop-out": "silently drops the payload",
    "drop-back": "silently drops the replies",
    "drop-both": "silently drops everything",
}
TIMELINE_ROWS = 18
BAR_COLUMNS = 10


@dataclass(frozen=True)
class Story:
    links: list[Link]
    victim: Link
    cut: Cut
    cut_at: float
    mended_at: float
    trace: Trace

    @property
    def start(self) -> float:
        return self.trace.samples[0].time

    @property
    def stall_ms(self) -> float:
        return self.trace.longest_stall_ms(since=self.cut_at)

    @property
    def marks(self) -> dict[float, str]:
        name = self.victim.interface
        return {self.cut_at: f"{name} {CUT_WORDS[self.cut]}", self.mended_at: f"{name} is restored"}

    def timeline(self) -> str:
        rows = [["time", *(f"{link.rail}, MB/s" for link in self.links), "in order", ""]]
        for span in self.trace.spans((self.trace.samples[-1].time - self.start) / TIMELINE_ROWS):
            marks = [
                text for at, text in self.marks.items() if span.first.time <= at < span.last.time
            ]
            rows.append(
                [
                    f"{span.last.time - self.start:4.1f} s",
                    *(self._bar(span, link) for link in self.links),
                    f"{span.delivery_rate / 1e6:3.0f} MB/s",
                    ", ".join(marks),
                ]
            )
        return table(rows)

    def summary(self) -> str:
        share = self.victim.megabits / sum(link.megabits for link in self.links)
        back = self.trace.seconds_to_share(self.victim.rail, share, self.mended_at)
        when = "not before the run ended" if math.isinf(back) else f"after {back:.2f} s"
        return (
            f"{self.trace.samples[-1].delivered / 1e6:,.0f} MB arrived in order, with no error, "
            "and every byte was right.\n"
            f"The longest stall from the cut on: {self.stall_ms:.0f} ms.\n"
            f"The restored link had its share again: {when}."
        )

    def check(self) -> None:
        """Raises unless the stream went on without the link, and the link was taken back."""
        midway = self.trace.nearest((self.cut_at + self.mended_at) / 2)
        mended, last = self.trace.nearest(self.mended_at), self.trace.samples[-1]
        if mended.delivered == midway.delivered:
            raise RunError("nothing was delivered while the link was cut")
        if last.carried[self.victim.rail] == mended.carried[self.victim.rail]:
            raise RunError("the restored link was not taken back")

    def _bar(self, span: Span, link: Link) -> str:
        rate = span.rate(link.rail)
        fastest = max(link.megabits for link in self.links) * 1e6 / 8
        return f"{rate / 1e6:3.0f} {'#' * round(BAR_COLUMNS * rate / fastest)}"
