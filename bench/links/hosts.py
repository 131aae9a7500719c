"""Two test hosts in network namespaces, the links between them, and what can befall those.

Every command runs inside one of the two. They have no names and last only as long as this process,
so nothing is left behind however it ends.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, get_args

from runners import RunError

# "Own" is the sender's end, and "out" is the way that the payload goes.
Cut = Literal["down-own", "down-far", "drop-out", "drop-back", "drop-both"]
CUTS: tuple[Cut, ...] = get_args(Cut)

CARRIER_PATIENCE_SECONDS = 10

Made = TypeVar("Made")


@dataclass(frozen=True)
class Host:
    pid: int  # of the process that holds its namespace
    number: int  # the last part of its addresses

    @property
    def namespace(self) -> str:
        return f"/proc/{self.pid}/ns/net"

    def command(self, *words: object) -> list[str]:
        """The words that run a command on this host, for no longer than we live."""
        enter = ["nsenter", f"--net={self.namespace}", "setpriv", "--pdeathsig=KILL"]
        return [*enter, *map(str, words)]

    def run(self, line: str) -> str:
        command = self.command(*line.split())
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RunError(f"'{line}' failed on a test host: {done.stderr.strip()}")
        return done.stdout

    def make(self, maker: Callable[[], Made]) -> Made:
        """Opens a socket or a device on this host."""

        def enter_and_make() -> Made:
            with open(self.namespace) as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
                    raise RunError(f"cannot enter a test host: {os.strerror(ctypes.get_errno())}")
            return maker()

        # Either stays in the namespace where it was made, so only a passing thread has to enter.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()

    def tcp_socket(self) -> socket.socket:
        return self.make(socket.socket)


@dataclass(frozen=True)
class Link:
    """A veth pair on a subnet of its own. Both ends have the same name."""

    number: int
    megabits: int
    sender: Host
    receiver: Host

    @property
    def interface(self) -> str:
        return f"net{self.number}"

    @property
    def rail(self) -> str:
        return f"tcp:{self.interface}"

    def address(self, host: Host) -> str:
        return f"10.77.{self.number}.{host.number}"

    def plug_in(self) -> None:
        # Where both ends have one index, the kernel rations their carrier events to one a second,
        # shared with the whole machine. Other namespaces would then decide what we measure.
        self.sender.run(
            f"ip link add {self.interface} index {100 + self.number} type veth "
            f"peer name {self.interface} index {200 + self.number} netns {self.receiver.pid}"
        )
        self.shape(self.megabits)
        for host in (self.sender, self.receiver):
            host.run(f"ip address add {self.address(host)}/24 dev {self.interface}")
            host.run(f"ip link set {self.interface} up")
        deadline = time.monotonic() + CARRIER_PATIENCE_SECONDS
        while not (self._is_up(self.sender) and self._is_up(self.receiver)):
            if time.monotonic() > deadline:
                raise RunError(f"{self.interface} did not come up")

    def shape(self, megabits: int) -> None:
        bucket = f"tbf rate {megabits}mbit burst 256kb latency 10ms"
        for host in (self.sender, self.receiver):
            host.run(f"tc qdisc replace dev {self.interface} root {bucket}")

    def bytes_carried(self) -> int:
        """Both ways, as the kernel counts them."""
        for line in Path(f"/proc/{self.sender.pid}/net/dev").read_text().splitlines():
            name, _, counts = line.partition(":")
            if name.strip() == self.interface:
                return int(counts.split()[0]) + int(counts.split()[8])
        raise LookupError(self.interface)

    def cut(self, cut: Cut) -> None:
        # Packets are dropped as they arrive, because a drop on the way out tells their sender.
        table = f"netdev {self.interface}"
        hook = f"type filter hook ingress device {self.interface} priority 0; policy drop;"
        drop = f"nft add table {table}; add chain {table} arriving {{ {hook} }}"
        self._at_ends(cut, down=f"ip link set {self.interface} down", drop=drop)

    def mend(self, cut: Cut) -> None:
        drop = f"nft delete table netdev {self.interface}"
        self._at_ends(cut, down=f"ip link set {self.interface} up", drop=drop)

    def _at_ends(self, cut: Cut, *, down: str, drop: str) -> None:
        if cut in ("down-far", "drop-out", "drop-both"):
            self.receiver.run(down if cut == "down-far" else drop)
        if cut in ("down-own", "drop-back", "drop-both"):
            self.sender.run(down if cut == "down-own" else drop)

    def _is_up(self, host: Host) -> bool:
        (state,) = json.loads(host.run(f"ip -json link show {self.interface}"))
        return bool(state["operstate"] == "UP")


@contextmanager
def new_host(number: int) -> Iterator[Host]:
    # cat ends with its input, and so with us. Its echo shows that the namespace is in place.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["unshare", "--net", "cat"], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
    ) as holder:
        assert holder.stdin and holder.stdout and holder.stderr
        try:
            holder.stdin.write(b"\n")
            ready = holder.stdout.read(1) == b"\n"
        except BrokenPipeError:
            ready = False
        if not ready:
            raise RunError(f"cannot make a test host: {holder.stderr.read().decode().strip()}")
        host = Host(holder.pid, number)
        host.run("ip link set lo up")
        yield host


def skip_unless_hosts_can_be_made() -> None:
    """Ends a test with the reason, and with the status that CTest takes for a skip."""
    try:
        with new_host(1):
            pass
    except RunError as error:
        print(error)
        sys.exit(77)


@contextmanager
def two_hosts(megabits: Sequence[int]) -> Iterator[list[Link]]:
    """New hosts, with one link for each of these rates."""
    with new_host(1) as sender, new_host(2) as receiver:
        links = [Link(number, rate, sender, receiver) for number, rate in enumerate(megabits)]
        for link in links:
            link.plug_in()
        yield links
