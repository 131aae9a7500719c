"""What the benchmarks' command lines have in common."""

import argparse
import os
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"


def case_names(groups: dict[str, list[str]], text: str) -> list[str]:
    """Spells out a list of cases and groups. The group 'all' has every case."""
    words = [word.strip() for word in text.split(",")]
    names = [name for word in words for name in groups.get(word, [word])]
    if unknown := [name for name in names if name not in groups["all"]]:
        choices = ", ".join([*groups["all"], *groups])
        raise argparse.ArgumentTypeError(f"no case is named '{unknown[0]}'; choose from {choices}")
    return list(dict.fromkeys(names))


def size_list(text: str) -> list[int]:
    shifts = {"K": 10, "M": 20}
    words = [word.strip().upper() for word in text.split(",")]
    return sorted({int(word.rstrip("KM")) << shifts.get(word[-1], 0) for word in words})


def changed_settings(*prefixes: str) -> dict[str, str]:
    """The variables that the measured programs will inherit. Says so if there are any."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    if settings:
        print(f"Not the default settings: {settings}\n")
    return settings


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
