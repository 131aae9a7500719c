"""Outcomes as tables, and as JSON."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

from cases import FOOTPRINT_TARGETS, MANY_PAGES, POSTING_TARGET_NS, Outcome, Tool, cliffs


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def verdict(*, met: bool) -> str:
    return "met" if met else "MISSED"


def target_verdict(outcome: Outcome, rival: Tool) -> str:
    target = outcome.case.rivals[rival]
    if target is None:
        return ""
    met = outcome.meets(rival, target)
    return "not needed" if outcome.met and not met else verdict(met=met)


def size_text(size: int) -> str:
    for scale, unit in ((1 << 20, "MiB"), (10**6, "MB"), (1 << 10, "KiB")):
        if size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size} B"


def figure(outcome: Outcome, tool: Tool) -> str:
    rate = outcome.rate(tool)
    if outcome.case.test == "latency":
        return f"{1e9 / rate:.0f} ns" if rate > 1e5 else f"{1e6 / rate:.1f} us"
    if outcome.case.size * outcome.case.pages < 1024:
        return f"{rate / 1e6:.2f} M/s"
    return f"{rate * outcome.case.size / 1e9:.2f} GB/s"


def comparison_table(outcomes: list[Outcome]) -> str:
    """A row per case and rival. Figures are medians; the ratio is the median of each round's."""
    rows = [["case", "size", "polyrail", "against", "", "ratio", "range", "target", "verdict"]]
    for outcome in outcomes:
        case = outcome.case
        for index, (rival, target) in enumerate(case.rivals.items()):
            ratios = outcome.ratios(rival)
            bound = f"{'<=' if case.test == 'latency' else '>='} {target}" if target else ""
            first = index == 0
            ours = [case.name, size_text(case.size), figure(outcome, "polyrail")]
            rows.append(
                [
                    *(ours if first else [""] * len(ours)),
                    rival,
                    figure(outcome, rival),
                    f"{outcome.ratio(rival):.2f}",
                    f"{min(ratios):.2f}-{max(ratios):.2f}",
                    f"or {bound}" if case.either and not first else bound,
                    target_verdict(outcome, rival),
                ]
            )
    return table(rows)


def sweep_summary(outcomes: list[Outcome]) -> str:
    def line(claim: str, sizes: list[int]) -> str:
        where = f" at {', '.join(map(size_text, sizes))}" if sizes else ""
        return f"{claim}: {verdict(met=not sizes)}{where}"

    behind = [outcome.case.size for outcome in outcomes if not outcome.met]
    return f"{line('never behind UCX', behind)}\n{line('no cliff', cliffs(outcomes))}"


def footprint_table(figures: dict[str, float]) -> str:
    rows = [["footprint", "value", "target", "verdict"]]
    for name, most in FOOTPRINT_TARGETS.items():
        value = f"{figures[name]:,.{2 if name.endswith('percent') else 0}f}"
        rows.append([name, value, f"<= {most:,}", verdict(met=figures[name] <= most)])
    return table(rows)


def matching_table(lines: list[dict[str, Any]]) -> str:
    rows = [["others waiting", "match a posted receive", "match an unexpected message"]]
    rows += [
        [f"{line['depth']:,}", f"{line['posted_ns']:.0f} ns", f"{line['unexpected_ns']:.0f} ns"]
        for line in lines
    ]
    return table(rows)


def scale_table(figures: dict[str, float]) -> str:
    idle = [["latency with 1,000 idle peers", "over none", "target", "verdict"]]
    growth = [["", "count", "each", "", "time over a tenth's", "memory"]]
    for key, value in figures.items():
        kind, name = key.split("/")
        if kind == "idle":
            idle.append([name, f"{value:.2f}", "<= 1.1", verdict(met=value <= 1.1)])
        elif kind == "count":
            ns, size, time, memory = (
                figures[f"{each}/{name}"] for each in ("ns", "bytes", "time", "memory")
            )
            each = [f"{ns:,.0f} ns", f"{size:,.0f} B"]
            growth.append([name, f"{value:,.0f}", *each, f"{time:.1f}", f"{memory:.1f}"])
    return f"{table(idle)}\n\n{table(growth)}"


def posting_table(lines: list[dict[str, Any]]) -> str:
    """The longest list is held to the time, and to under one allocation in 1,000 pages."""
    rows = [["posting", "pages", "per page", "allocations", "until done", "target", "verdict"]]
    for route, group in groupby(lines, lambda line: f"{line['rail']}, {line['memory']}"):
        calls = list(group)
        for call in calls:
            met = call["ns_per_page"] <= POSTING_TARGET_NS
            met = met and call["allocations_until_done"] < call["pages"] / 1000
            judged = [f"<= {POSTING_TARGET_NS} ns, none a page", verdict(met=met)]
            rows.append(
                [
                    route if call is calls[0] else "",
                    f"{call['pages']:,}",
                    f"{call['ns_per_page']:.2f} ns",
                    str(call["allocations"]),
                    str(call["allocations_until_done"]),
                    *(judged if call["pages"] == MANY_PAGES else ["", ""]),
                ]
            )
    return table(rows)


def as_json(outcome: Outcome) -> dict[str, Any]:
    return asdict(outcome.case) | {
        "window": outcome.case.window,
        "messages_per_s": outcome.rates,
        "median_ratios": {rival: outcome.ratio(rival) for rival in outcome.case.rivals},
        "met": outcome.met,
    }
