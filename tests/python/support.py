"""Peers for the tests: in this process, and in others."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

import numpy as np
import polyrail

PATIENCE = 60  # seconds, for what should take none
LARGE = 1 << 20  # a message that waits at its sender
LOSS_OF_ONE = re.compile(r"\b1 message is not known to have arrived")


@dataclass
class Pair:
    context: polyrail.Context
    near: polyrail.Endpoint
    far: polyrail.Endpoint
    to_far: polyrail.Peer
    to_near: polyrail.Peer

    def carry(self, source, target):
        received = self.far.receive(self.to_near, target)
        sent = self.near.send(self.to_far, source)
        nbytes = received.wait(PATIENCE)
        assert sent.wait(PATIENCE) == nbytes
        return nbytes

    @contextlib.contextmanager
    def remote(self, buffer, access="rw"):
        with polyrail.expose(buffer, access, context=self.context) as region:
            yield self.near.import_region(self.to_far, region.key)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 256, shape, dtype=np.uint8)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.002)


def start_script(source, *arguments, **options):
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


def run_script(source, *arguments, **options):
    """Returns what it printed on stdout and on stderr. It must exit with status 0."""
    with start_script(source, *arguments, stderr=subprocess.PIPE, **options) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output, errors


class Stranger:
    """A peer in another process. It runs the lines that it is given."""

    SOURCE = """
        import sys, polyrail
        context = polyrail.Context(rails=sys.argv[1])
        endpoint = polyrail.Endpoint(context)
        peer = endpoint.add_peer(bytes.fromhex(sys.argv[2]))
        for line in sys.stdin:
            print(eval(line).hex(), flush=True) if line.startswith(" ") else exec(line)
    """

    def __init__(self, rails):
        self.context = polyrail.Context(rails=rails)
        self.endpoint = polyrail.Endpoint(self.context)
        self.process = start_script(self.SOURCE, rails, self.endpoint.address.hex())
        self.peer = self.endpoint.add_peer(self.bytes_of("endpoint.address"))

    def begin(self, statement):
        print(statement, file=self.process.stdin, flush=True)

    def bytes_of(self, expression):
        self.begin(f" {expression}")
        return bytes.fromhex(self.process.stdout.readline())

    def remote(self, nbytes):
        self.begin(
            f"memory = bytearray({nbytes}); region = polyrail.expose(memory, context=context)"
        )
        return self.endpoint.import_region(self.peer, self.bytes_of("region.key"))

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        with self.process:
            self.process.kill()
