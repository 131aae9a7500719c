"""Starts the two ends of a scene on test hosts, each on a core of its own. See scenes.py."""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile

from links.hosts import Host
from runners import PATIENCE_SECONDS, RunError

from python.cases import ORDINARY_MEMORY


def play(
    scene: str,
    arguments: Sequence[object],
    hosts: tuple[Host, Host],
    cpus: tuple[int, int],
    settings: Mapping[str, str],
) -> float:
    """Gives the figure of the end that leads, which is on the first host."""
    with ExitStack() as stack:
        log = stack.enter_context(TemporaryFile("w+", errors="replace"))
        ends = []
        for part, host, cpu, line in zip(
            ("lead", "follow"), hosts, cpus, socket.socketpair(), strict=True
        ):
            program = [sys.executable, "-P", "-m", "python.scenes", f"{part}_{scene}"]
            with line:
                end = subprocess.Popen(
                    host.command("taskset", "-c", cpu, *program, pickle.dumps(arguments).hex()),
                    env={**os.environ, **ORDINARY_MEMORY, **settings},
                    stdin=line.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
            ends.append(stack.enter_context(end))
            stack.callback(end.kill)
        figure, _ = ends[0].communicate(timeout=PATIENCE_SECONDS)
        if ends[0].returncode != 0:
            log.seek(0)
            raise RunError(f"it ended with {ends[0].returncode}:\n{log.read()[-4000:].rstrip()}")
        return float(figure)
