"""Cuts and restores one of two links under verified load, and shows what became of the stream."""

import argparse
import sys
from pathlib import Path

from command_line import BUILD
from runners import RunError

from links.hosts import CUTS, two_hosts
from links.load import verified_load
from links.story import Story
from links.trials import SMALL_MESSAGES

# Unequal, and the faster is cut: the harder case for both striping and failover.
MEGABITS = (1000, 500)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/failover-demo", description=__doc__)
    add = parser.add_argument
    add("--cut", choices=CUTS, default="drop-both", help="what befalls the link [drop-both]")
    add("--seconds", type=float, default=9, help="of load; the link is out for a third of it [9]")
    add("--plot", type=Path, help="draw each rail's rate in this .png or .svg file")
    add("--build", type=Path, default=BUILD / "release", help="a build tree [build/release]")
    arguments = parser.parse_args()
    if not 3 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 3 to 3600")
    if arguments.plot and arguments.plot.suffix not in (".png", ".svg"):
        parser.error("--plot takes a .png or .svg file")
    return arguments


def play(arguments: argparse.Namespace) -> Story:
    polyrail, seconds = arguments.build / "bin" / "polyrail", arguments.seconds
    with two_hosts(MEGABITS) as links:
        victim = links[0]
        rates = " and ".join(f"{link.interface} ({link.megabits} Mbit/s)" for link in links)
        print(f"Two test hosts, joined by {rates}.\n", flush=True)
        with verified_load(polyrail, victim, seconds, SMALL_MESSAGES, shown=True) as load:
            cut_at = load.wait_until(seconds / 4)
            victim.cut(arguments.cut)
            mended_at = load.wait_until(seconds / 4 + seconds / 3)
            victim.mend(arguments.cut)
            return Story(links, victim, arguments.cut, cut_at, mended_at, load.finish())


def demonstrate(arguments: argparse.Namespace) -> None:
    story = play(arguments)
    print(f"\n{story.timeline()}\n\n{story.summary()}")
    if arguments.plot:
        from links.plot import plot_story  # here, because only a plot needs matplotlib

        plot_story(story, arguments.plot)
    story.check()


if __name__ == "__main__":
    try:
        demonstrate(parse_arguments())
    except (RunError, OSError) as error:
        sys.exit(f"scripts/failover-demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
