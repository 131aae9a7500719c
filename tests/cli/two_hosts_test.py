"""The command between the two test hosts of bench/links, with a link cut. No time is asserted.

usage: two_hosts_test.py BUILD_TREE demo|idle-target
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

from links.hosts import skip_unless_hosts_can_be_made, two_hosts


def demo(build: Path) -> None:
    """The demo itself fails unless the stream outlived the cut, and the link was taken back."""
    options = [f"--build={build}", "--cut=down-far", "--seconds=6"]
    output = subprocess.check_output([sys.executable, "-m", "links.demo", *options], text=True)
    print(output)
    for words in ("net0 goes down", "net0 is restored", "every byte was right"):
        assert words in output


def idle_target(build: Path) -> None:
    """The link under --connect is cut for good, in the run that has the most signals to pass."""
    perf = [build / "bin" / "polyrail", "perf", "write", "--rails=tcp"]
    with two_hosts([1000, 1000]) as (link, _), NamedTemporaryFile("r") as trace:
        place = f"{link.address(link.receiver)}:7400"
        options = ["--target=idle", "--verify", "--size=64K,64K", "--seconds=0.5", "--json"]
        lead = link.sender.command(*perf, *options, f"--connect={place}", f"--trace={trace.name}")
        server = subprocess.Popen(link.receiver.command(*perf, f"--listen={place}"))
        client = subprocess.Popen(lead, stdout=subprocess.PIPE, text=True)
        # Until the round is under way. CTest's timeout ends a wait in vain.
        while len(Path(trace.name).read_text().splitlines()) < 2 and client.poll() is None:
            time.sleep(0.01)
        link.cut("down-far")
        results = client.communicate()[0].splitlines()
        assert (client.returncode, server.wait()) == (0, 0)
    assert [json.loads(line)["verified"] for line in results] == [True, True]


if __name__ == "__main__":
    skip_unless_hosts_can_be_made()
    {"demo": demo, "idle-target": idle_target}[sys.argv[2]](Path(sys.argv[1]))
