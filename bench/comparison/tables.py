"""Outcomes as a table, worst first, and as JSON."""

from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Any

from report import table, verdict

from comparison.outcome import BASELINE, Outcome
from comparison.row import Mean, Row

LEGEND = (
    "A ratio is our speed over the peer's, so above 1 we are better. It is the median over pairs\n"
    "of runs with the cores placed alike. The row that is furthest below its target comes first."
)


def figure(row: Row, rate: float) -> str:
    if row.shown == "time" and rate < 1e3:
        return f"{1e3 / rate:.1f} ms"
    if row.shown == "time":
        return f"{1e9 / rate:.0f} ns" if rate > 1e5 else f"{1e6 / rate:.1f} us"
    if row.size < 512:
        return f"{rate / 1e6:.2f} M/s"
    moved = rate * row.size
    return f"{moved / 1e9:.2f} GB/s" if moved >= 1e8 else f"{moved / 1e6:.1f} MB/s"


def counted(ratio: float, pairs: int) -> str:
    return f"{ratio:.2f} ({pairs})"


def cells(outcome: Outcome) -> dict[str, str]:
    row = outcome.row
    found = {"row": row.name, "target": f"{row.target:.2f}", "verdict": outcome.verdict}
    if best := outcome.best_peer():
        name, comparison = best
        found |= {"polyrail": figure(row, comparison.ours), "best peer": name}
        found |= {"peer": figure(row, comparison.theirs)}
        found |= {"ratio (pairs)": counted(comparison.ratio, comparison.pairs)}
        found |= {p: counted(median(r), len(r)) for p, r in comparison.ratios.items() if r}
    if baseline := outcome.against(BASELINE):
        found["over baseline"] = counted(baseline.ratio, baseline.pairs)
    return found


def worst_first(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: outcome.share_of_target)


def mean_line(mean: Mean, outcomes: list[Outcome]) -> str:
    """Rows that lack a contender would flatter the mean, so then there is none."""
    rows = [outcome for outcome in outcomes if outcome.row.mean == mean]
    times = [1 / best[1].ratio for each in rows if not each.failures and (best := each.best_peer())]
    if len(times) < len(rows):
        return f"{mean.name}: no mean, as {len(rows) - len(times)} of {len(rows)} rows failed."
    found = geometric_mean(times)
    return (
        f"{mean.name}: {found:.2f} times the best peer's time, as the geometric mean of "
        f"{len(rows)} rows; behind in {sum(time > 1 for time in times)}. "
        f"Target {mean.most:.2f}: {verdict(met=found <= mean.most)}."
    )


def comparison_table(outcomes: list[Outcome]) -> str:
    lines = [cells(outcome) for outcome in worst_first(outcomes)]
    columns = ["row", "ratio (pairs)", "target", "verdict", "near", "far"]
    columns += ["polyrail", "peer", "best peer", "over baseline"]
    columns = [column for column in columns if any(column in line for line in lines)]
    rows = [columns, *([line.get(column, "") for column in columns] for line in lines)]
    met = sum(outcome.verdict == "met" for outcome in outcomes)
    means = dict.fromkeys(outcome.row.mean for outcome in outcomes if outcome.row.mean)
    summary = [f"{met} of {len(outcomes)} rows met their targets."]
    summary += [mean_line(mean, outcomes) for mean in means]
    return "\n".join([table(rows), "", *summary, LEGEND])


def as_json(outcome: Outcome) -> dict[str, Any]:
    best = outcome.best_peer()
    others = {name: outcome.against(name) for name in [*outcome.row.peers, BASELINE]}
    return {
        "row": outcome.row.name,
        "ratio": best[1].ratio if best else None,
        "best_peer": best[0] if best else None,
        "target": outcome.row.target,
        "verdict": outcome.verdict,
        "against": {name: asdict(c) | {"pairs": c.pairs} for name, c in others.items() if c},
        "runs": {name: list(map(asdict, taken)) for name, taken in outcome.samples.items()},
        "failures": outcome.failures,
    }
