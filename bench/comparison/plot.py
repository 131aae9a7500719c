"""The rows that differ only in size, as one picture. No other module needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure
from runners import RunError

from comparison.outcome import Comparison, Outcome
from comparison.row import Row


def plot_by_size(outcomes: list[Outcome], path: Path) -> None:
    """Each series of sizes gets a column, with the medians above and the ratio below."""
    series: dict[str, list[tuple[Row, Comparison]]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.row.size):
        if outcome.row.size and (best := outcome.best_peer()):
            series.setdefault(outcome.row.name.rpartition("/")[0], []).append(
                (outcome.row, best[1])
            )
    series = {name: points for name, points in sorted(series.items()) if len(points) > 1}
    if not series:
        raise RunError("there is nothing to plot, as no two rows differ only in size")

    figure = Figure(figsize=(6 * len(series), 5.5), layout="constrained")
    grid = figure.add_gridspec(2, len(series), height_ratios=[2, 1])
    for column, (name, points) in enumerate(series.items()):
        above = figure.add_subplot(grid[0, column])
        below = figure.add_subplot(grid[1, column], sharex=above)
        latency = points[0][0].shown == "time"
        sizes = [row.size for row, _ in points]
        lines = {
            "polyrail": [c.ours for _, c in points],
            "best peer": [c.theirs for _, c in points],
        }
        for label, rates in lines.items():
            both = zip(rates, sizes, strict=True)
            values = [1e6 / rate if latency else rate * size / 1e9 for rate, size in both]
            above.plot(sizes, values, marker=".", label=label)
        above.set_title(name)
        above.set_ylabel("half a round trip, µs" if latency else "GB/s")
        above.set_yscale("log" if latency else "linear")
        above.tick_params(labelbottom=False)
        above.legend()

        below.plot(sizes, [comparison.ratio for _, comparison in points], marker=".")
        below.axhline(1, color="tab:orange")
        below.set_ylim(bottom=0)
        below.set_ylabel("speed over the peer's\n(higher is better)")
        below.set_xlabel("bytes")
        below.set_xscale("log")
        for axes in (above, below):
            axes.grid(alpha=0.3)
    figure.savefig(path)
