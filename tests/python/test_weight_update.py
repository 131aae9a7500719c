"""examples/weight_update.py brings every version of the weights to every Ray actor."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "weight_update.py"
WORKERS, VERSIONS, WIDTH = 2, 2, 512


@pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="Ray is started only in a network namespace that has nothing but loopback",
)
def test_every_actor_gets_every_version_through_polyrail() -> None:
    options = [f"--workers={WORKERS}", f"--versions={VERSIONS}", f"--width={WIDTH}"]
    done = subprocess.run(
        [sys.executable, EXAMPLE, *options],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    trained = dict(re.findall(r"^version (\d+): the trainer has (\w+)", done.stdout, re.MULTILINE))
    assert len(set(trained.values())) == VERSIONS, "each round must change the weights"
    for version, fingerprint in trained.items():
        assert f"version {version}: 100%" in done.stderr, "the progress bar must fill"
        for worker in range(WORKERS):
            assert f"version {version}: worker {worker} has {fingerprint}\n" in done.stdout
