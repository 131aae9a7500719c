"""One run of the demo, as a picture. The only module here that needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure

from links.story import Story

STEP_SECONDS = 0.1


def plot_story(story: Story, path: Path) -> None:
    """The rails' rates, stacked. The link that is cut lies on top, so that the others lie still."""
    spans = story.trace.spans(STEP_SECONDS)
    edges = [spans[0].first.time - story.start, *(span.last.time - story.start for span in spans)]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.add_subplot()

    floor = [0.0] * len(spans)
    for link in sorted(story.links, key=lambda link: link == story.victim):
        top = [below + span.rate(link.rail) / 1e6 for below, span in zip(floor, spans, strict=True)]
        label = f"{link.rail}, {link.megabits} Mbit/s"
        axes.stairs(top, edges, baseline=floor, fill=True, label=label)
        floor = top

    height = 1.2 * max(floor)
    for time, text in story.marks.items():
        axes.axvline(time - story.start, color="black", linestyle="--", linewidth=1)
        axes.annotate(text, (time - story.start, height), (4, -14), textcoords="offset points")
    stall = f"Longest stall: {story.stall_ms:.0f} ms"
    axes.set_title(f"Ordered 1 MiB messages, every byte verified. {stall}")
    axes.set(xlabel="seconds", ylabel="MB/s received", xlim=(0, edges[-1]), ylim=(0, height))
    figure.legend(loc="outside lower center", ncols=len(story.links), frameon=False)
    figure.savefig(path, dpi=110)
