"""What the two processes do in the rows that need only our own package. stage.py starts them.

The end that leads prints messages per second. The one that follows serves until it is killed.
"""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from statistics import mean, median

import numpy as np
import polyrail
from cases import MIB, Case
from runners import RunError

from python.on_polyrail import check_rail
from python.pool import check, clear, fill, make_pool

# The second batch is timed. It starts and ends on empty links, which costs a few round trips.
STREAM_BATCHES = (4, 16)
MOST_REPEATED = 0.02
LARGE_BYTES = 256 * MIB
LARGE_TAG = 1
PASSING_MESSAGES = 9


class End:
    def __init__(self, partner: Connection) -> None:
        self.partner = partner
        self.endpoint = polyrail.Endpoint()
        partner.send(self.endpoint.address)
        self.peer = self.endpoint.add_peer(partner.recv())

    def lead_stream(self, size: int) -> float:
        _, rate = (count / self._deliver(bytes(size), count) for count in STREAM_BATCHES)
        rails = self.endpoint.statistics().rails
        share = sum(rail.bytes_repeated for rail in rails) / sum(rail.bytes_sent for rail in rails)
        if share > MOST_REPEATED:
            raise RunError(f"{share:.1%} was sent twice, at {rate * size / 1e6:.1f} MB/s")
        return rate

    def follow_stream(self, size: int) -> None:
        for buffers in [[bytearray(size) for _ in range(count)] for count in STREAM_BATCHES]:
            self._accept(buffers)

    def lead_behind_large(self, size: int) -> float:
        self._deliver(bytes(size))  # This opens the link.
        large = self.endpoint.send(self.peer, bytes(LARGE_BYTES), LARGE_TAG)
        times: list[float] = []
        while len(times) < PASSING_MESSAGES:
            # The large one gets time to fill every queue. Once it has ended, no message counts.
            with suppress(TimeoutError):
                large.wait(0.1 if times else 0.5)
                break
            times.append(self._deliver(bytes(size)))
        return 1 / median(times)

    def follow_behind_large(self, size: int) -> None:
        with self.endpoint.receive(self.peer, bytearray(LARGE_BYTES), LARGE_TAG):
            while True:
                self._accept([bytearray(size)])

    def _deliver(self, message: bytes, count: int = 1) -> float:
        """The seconds until the last has arrived, which can be well after its send is done."""
        start = time.monotonic()
        for transfer in [self.endpoint.send(self.peer, message) for _ in range(count)]:
            transfer.wait()
        return self.endpoint.notifications.wait().value / 1e9 - start

    def _accept(self, buffers: list[bytearray]) -> None:
        for transfer in [self.endpoint.receive(self.peer, buffer) for buffer in buffers]:
            transfer.wait()
        self.endpoint.notify(self.peer, time.monotonic_ns()).wait()  # The hosts share a clock.

    def lead_pages(self, case: Case, seconds: float, _period: float | None) -> float:
        writes, pool = case.test == "write", make_pool(case.pages * case.size // 8, None)
        (fill if writes else clear)(pool)
        remote = self.endpoint.import_region(self.peer, self.partner.recv())
        move = self.endpoint.write_pages if writes else self.endpoint.read_pages
        ours, shuffle = np.arange(case.pages), np.random.default_rng(0).permutation
        times: list[float] = []
        while sum(times[1:]) < seconds:  # The first transfer opens the link.
            theirs, start = shuffle(case.pages), time.monotonic()
            move(pool, ours, remote, theirs, case.size).wait()
            times.append(time.monotonic() - start)

        check_rail(self.endpoint, case.rail)
        if writes:
            self.partner.send(theirs)
            self.partner.recv()
        else:
            check(pool, theirs, ours)
        return case.pages / mean(times[1:])

    def follow_pages(self, case: Case, _seconds: float, period: float | None) -> None:
        pool = make_pool(case.pages * case.size // 8, None)
        (clear if case.test == "write" else fill)(pool)
        with polyrail.expose(pool) as region:
            self.partner.send(region.key)
            # It sleeps through a step of its work, as it would while a GPU computed.
            while not self.partner.poll(period):
                self.endpoint.notifications.poll()
            check(pool, np.arange(case.pages), self.partner.recv())
            self.partner.send(None)


if __name__ == "__main__":
    end = End(Connection(sys.stdin.fileno()))
    try:
        figure = getattr(end, sys.argv[1])(*pickle.loads(bytes.fromhex(sys.argv[2])))
    except RunError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    if figure is None:
        signal.pause()
    print(figure, flush=True)
    os._exit(0)  # Closing would wait for whatever is still under way.
