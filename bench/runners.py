"""Runs a benchmark program, and reads its result."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 120


class RunError(Exception):
    """A tool failed, or measured something else than it was asked to."""


def listening(port: int) -> bool:
    """Whether a TCP socket listens there. Connecting to find out would use up UCX's one accept."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def output_of(
    command: Sequence[object],
    settings: Mapping[str, str] | None = None,
    seconds: float = 0,
    patience: float = PATIENCE_SECONDS,
) -> str:
    """`settings` are added to the environment, and `seconds` is what the run should take."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        env={**os.environ, **(settings or {})},
        capture_output=True,
        text=True,
        check=False,
        timeout=patience + 10 * seconds,
    )
    if done.returncode != 0:
        status = done.returncode
        raise RunError(f"{' '.join(words)} ended with {status}:\n{done.stdout}{done.stderr}")
    return done.stdout


def json_lines(
    command: Sequence[object],
    settings: Mapping[str, str] | None = None,
    seconds: float = 0,
    patience: float = PATIENCE_SECONDS,
) -> list[dict[str, Any]]:
    """The objects that a program prints. Some peers print warnings between them."""
    lines = output_of(command, settings, seconds, patience).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]
