"""The yardstick: one plain TCP stream over a link."""

import time
from contextlib import suppress
from socket import socket
from threading import Thread

from runners import PATIENCE_SECONDS, RunError

from links.hosts import Link

WARM_UP_SECONDS = 0.1
TIMED_SECONDS = 0.4
BUFFER_BYTES = 1 << 20


def pour(stream: socket) -> None:
    data = bytes(BUFFER_BYTES)
    with suppress(OSError):  # the reader ends the stream by hanging up
        while True:
            stream.sendall(data)


def drain(stream: socket, seconds: float) -> float:
    buffer = bytearray(BUFFER_BYTES)
    total, start = 0, time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        if (got := stream.recv_into(buffer)) == 0:
            raise RunError("the bare TCP stream broke")
        total += got
    return total / elapsed


def bare_rate(link: Link, warm_up: float, timed: float) -> float:
    with link.receiver.tcp_socket() as listener, link.sender.tcp_socket() as sending:
        listener.bind((link.address(link.receiver), 0))
        listener.listen()
        sending.connect(listener.getsockname())
        writer = Thread(target=pour, args=[sending], daemon=True)
        with listener.accept()[0] as receiving:
            receiving.settimeout(PATIENCE_SECONDS)
            writer.start()
            drain(receiving, warm_up)
            rate = drain(receiving, timed)
        writer.join()
    return rate


def bare_sum(
    links: list[Link], warm_up: float = WARM_UP_SECONDS, timed: float = TIMED_SECONDS
) -> float:
    """Bytes per second. One link at a time, so that a lack of CPUs cannot lower the yardstick."""
    return sum(bare_rate(link, warm_up, timed) for link in links)
