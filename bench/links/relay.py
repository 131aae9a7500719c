"""A long wire between two TUN devices, for kernels that have no netem.

Its arguments are the devices' descriptors, the bytes per second, and the seconds of delay one way.
"""

import os
import select
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

LARGEST_PACKET = 1 << 16
# A packet that would wait longer than this for its turn is dropped, as a router would do.
QUEUE_SECONDS = 0.08


@dataclass
class Direction:
    source: int
    sink: int
    bytes_per_second: float
    delay: float
    busy_until: float = 0
    under_way: deque[tuple[float, bytes]] = field(default_factory=deque)

    def take(self) -> None:
        packet, now = os.read(self.source, LARGEST_PACKET), time.monotonic()
        if self.busy_until - now <= QUEUE_SECONDS:
            self.busy_until = max(self.busy_until, now) + len(packet) / self.bytes_per_second
            self.under_way.append((self.busy_until + self.delay, packet))

    def deliver(self) -> None:
        while self.under_way and self.under_way[0][0] <= time.monotonic():
            with suppress(OSError):  # A device that is down refuses the packet, which is then lost.
                os.write(self.sink, self.under_way.popleft()[1])


def relay(directions: list[Direction]) -> None:
    while True:
        due = [each.under_way[0][0] for each in directions if each.under_way]
        timeout = max(0, min(due) - time.monotonic()) if due else None
        # Unlike poll() and epoll, select() can wait for less than a millisecond.
        readable, _, _ = select.select([each.source for each in directions], [], [], timeout)
        for each in directions:
            if each.source in readable:
                each.take()
            each.deliver()


if __name__ == "__main__":
    near, far = map(int, sys.argv[1:3])
    rate, delay = map(float, sys.argv[3:5])
    relay([Direction(near, far, rate, delay), Direction(far, near, rate, delay)])
