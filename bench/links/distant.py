"""Two test hosts whose links have long round trips. Each link passes through a relay."""

import fcntl
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO

from links import relay
from links.hosts import Link, new_host

TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000
# Large packets leave the relay little to do, and a long queue covers the times when it is not run.
DEVICE_SETTINGS = "mtu 9000 txqueuelen 10000"


@contextmanager
def relayed(link: Link, round_trip_ms: float) -> Iterator[None]:
    """Stands in for the link's veth pair. The devices go when their descriptors are closed."""
    with ExitStack() as stack:
        devices = []
        for host in (link.sender, link.receiver):
            device = stack.enter_context(host.make(lambda: FileIO("/dev/net/tun", "r+")))
            request = struct.pack("16sH22x", link.interface.encode(), IFF_TUN | IFF_NO_PI)
            fcntl.ioctl(device, TUNSETIFF, request)
            host.run(f"ip address add {link.address(host)}/24 dev {link.interface}")
            host.run(f"ip link set {link.interface} {DEVICE_SETTINGS} up")
            devices.append(device.fileno())
        wire = [*devices, link.megabits * 1e6 / 8, round_trip_ms / 2e3]
        command = link.sender.command(sys.executable, "-P", relay.__file__, *wire)
        process = stack.enter_context(subprocess.Popen(command, pass_fds=devices))
        stack.callback(process.kill)
        yield


@contextmanager
def distant_hosts(megabits: int, round_trips_ms: Sequence[float]) -> Iterator[list[Link]]:
    """New hosts, with one link of this rate for each of the round trips."""
    with new_host(1) as sender, new_host(2) as receiver, ExitStack() as relays:
        links = [Link(number, megabits, sender, receiver) for number in range(len(round_trips_ms))]
        for link, round_trip_ms in zip(links, round_trips_ms, strict=True):
            relays.enter_context(relayed(link, round_trip_ms))
        yield links
