"""The sweeps as one picture. The only module that needs matplotlib."""

from pathlib import Path

from cases import Outcome, Tool
from matplotlib.figure import Figure
from report import size_text

LABELS: dict[Tool, str] = {"polyrail": "polyrail", "ucx": "UCX"}


def plot_sweeps(sweeps: list[list[Outcome]], path: Path) -> None:
    """A column per sweep: the medians above, and the median ratio below."""
    figure = Figure(figsize=(6 * len(sweeps), 5.5), layout="constrained")
    grid = figure.add_gridspec(2, len(sweeps), height_ratios=[2, 1])
    for column, outcomes in enumerate(sweeps):
        above = figure.add_subplot(grid[0, column])
        below = figure.add_subplot(grid[1, column], sharex=above)
        latency = outcomes[0].case.test == "latency"
        sizes = [outcome.case.size for outcome in outcomes]

        for tool, label in LABELS.items():
            values = [
                1e6 / outcome.rate(tool) if latency else outcome.rate(tool) * size / 1e9
                for outcome, size in zip(outcomes, sizes, strict=True)
            ]
            above.plot(sizes, values, marker=".", label=label)
        above.set_title(f"Shared memory, {outcomes[0].case.test}")
        above.set_ylabel("half a round trip, µs" if latency else "GB/s")
        above.set_yscale("log" if latency else "linear")
        above.tick_params(labelbottom=False)
        above.legend()

        below.plot(sizes, [outcome.ratio("ucx") for outcome in outcomes], marker=".")
        below.axhline(1, color="tab:orange")
        below.set_ylim(bottom=0)
        below.set_ylabel(f"polyrail / UCX\n({'lower' if latency else 'higher'} is better)")
        below.set_xlabel("message size")
        below.set_xscale("log", base=2)
        below.set_xticks(sizes[::3], [size_text(size) for size in sizes[::3]])
        for axes in (above, below):
            axes.grid(alpha=0.3)
    figure.savefig(path)
