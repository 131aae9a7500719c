"""Timeouts, cancelled tasks and `with` blocks lose no message, and leave the buffer quiet."""

import asyncio
import contextlib
import gc
import random
import threading
import time

import numpy as np
import polyrail
import pytest
from support import LARGE, PATIENCE, eventually, noise


def overdue(transfer):
    with pytest.raises(polyrail.TimedOutError):
        transfer.wait(0.001)
    return transfer


def take(endpoint, tag=0, size=16):
    buffer = bytearray(size)
    return bytes(buffer[: endpoint.receive(None, buffer, tag).wait(PATIENCE)])


def deliver(pair, *messages, tag=0):
    """Returns once the far side has matched or queued them."""
    for message in messages:
        pair.near.send(pair.to_far, message, tag)
    pair.near.send(pair.to_far, b"", 99)
    take(pair.far, 99)


def test_a_dropped_receive_that_was_found_unfinished_takes_no_message(any_pair):
    overdue(any_pair.far.receive(None, bytearray(16)))
    assert not any_pair.far.receive(None, bytearray(16)).done()
    deliver(any_pair, b"first", b"second")
    assert take(any_pair.far) == b"first"


@pytest.mark.parametrize("arrived", [0, 2, 5])
def test_receives_that_are_dropped_in_any_order_lose_no_message(any_pair, arrived):
    messages = [b"%d" % number for number in range(5)]
    for seed in range(10):
        received = [any_pair.far.receive(None, bytearray(1)) for _ in messages]
        deliver(any_pair, *messages[:arrived])
        random.Random(seed).shuffle(received)
        received.clear()
        deliver(any_pair, *messages[arrived:])
        assert [take(any_pair.far) for _ in messages] == messages


def test_a_task_that_is_cancelled_before_it_awaits_its_receive_takes_no_message(pair):
    async def receive_late():
        received = pair.far.receive(None, bytearray(16))
        await asyncio.sleep(PATIENCE)
        await received

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(receive_late(), 0.01))
    gc.collect()
    deliver(pair, b"first", b"second")
    assert take(pair.far) == b"first"


@pytest.mark.parametrize("look", [polyrail.Transfer.done, lambda t: t.status, lambda t: t.tag])
def test_messages_are_dealt_out_only_once_after_many_receives_are_dropped(pair, look):
    buffers = [bytearray(1) for _ in range(100)]
    received = [pair.far.receive(None, buffer) for buffer in buffers]
    deliver(pair, *(bytes([number]) for number in range(100)))
    while len(received) > 1:
        del received[0]
    assert [buffer[0] for buffer in buffers] == [*range(100)]
    look(received[0])
    assert (buffers[-1], take(pair.far)) == (b"\0", b"\1")


def test_a_task_that_awaits_a_receive_gets_the_message_of_one_that_is_dropped(pair):
    async def main():
        first, buffer = pair.far.receive(None, bytearray(16)), bytearray(5)
        deliver(pair, b"first")
        task = asyncio.create_task(pair.far.receive(None, buffer))
        await asyncio.sleep(0.02)
        del first
        await asyncio.wait([task], timeout=PATIENCE)
        assert (task.result(), buffer) == (5, b"first")

    asyncio.run(main())


def test_a_cancellation_at_the_end_of_a_block_leaves_it_its_message(pair):
    async def receive():
        async with pair.far.receive(None, bytearray(16)) as received:
            nbytes = await received
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        taken.append(nbytes)

    taken = []
    deliver(pair, b"first")
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(receive())
    assert taken == [5]


def test_a_message_that_a_dropped_receive_had_truncated_says_so(pair):
    received = pair.far.receive(None, bytearray(2))
    deliver(pair, b"first")
    del received
    with pytest.raises(polyrail.Error, match=r"5 bytes was cut to 2 by an earlier receive"):
        take(pair.far)


def test_a_message_stays_whole_on_its_way_through_a_short_receive(pair):
    received = [pair.far.receive(None, bytearray(size)) for size in (16, 2)]
    deliver(pair, b"first")
    del received[0]
    pair.far.notifications.poll()
    del received[0]
    assert take(pair.far) == b"first"


def test_a_message_that_came_between_the_timeout_and_the_drop_is_passed_on(any_pair):
    received = overdue(any_pair.far.receive(None, [bytearray(2), bytearray(8)], None))
    deliver(any_pair, b"first", b"second", tag=7)
    del received
    assert not any_pair.far.receive(None, bytearray(16), 8).done()
    parts = [bytearray(4), bytearray(4)]
    received = any_pair.far.receive(any_pair.to_near, parts, 7)
    assert (received.wait(0), received.peer, received.tag) == (5, any_pair.to_near, 7)
    assert (parts, take(any_pair.far, 7)) == ([b"firs", b"t\0\0\0"], b"second")


def test_a_message_that_is_passed_on_to_a_smaller_buffer_is_truncated(pair):
    received = overdue(pair.far.receive(None, bytearray(16)))
    deliver(pair, b"first")
    del received
    with pytest.raises(polyrail.Error, match=r"5 bytes.* of 2"):
        take(pair.far, size=2)


@pytest.mark.parametrize("same_buffer", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_a_receive_that_replaces_an_overdue_one_gets_the_first_message(pair, same_buffer, count):
    messages, buffer = [b"one", b"two", b"six"][:count], bytearray(3)
    received = overdue(pair.far.receive(None, buffer))
    deliver(pair, *messages)
    buffer = buffer if same_buffer else bytearray(3)
    received = pair.far.receive(None, buffer)
    received.wait(PATIENCE)
    assert [buffer, *(take(pair.far) for _ in messages[1:])] == messages


def test_a_message_that_a_stopped_peer_has_half_sent_is_passed_on(stranger):
    other = stranger("tcp:lo")
    other.begin(f"endpoint.send(peer, b'x' * {LARGE}); endpoint.send(peer, b'next')")
    other.begin("endpoint.send(peer, b'', 99)")
    take(other.endpoint, 99)
    other.stop()
    buffer = bytearray(LARGE)
    overdue(other.endpoint.receive(None, buffer))
    received = overdue(other.endpoint.receive(None, buffer))
    other.resume()
    assert asyncio.run(asyncio.wait_for(received, PATIENCE)) == LARGE
    assert (buffer, take(other.endpoint)) == (b"x" * LARGE, b"next")


@pytest.mark.parametrize("way", ["wait", "with", "await"])
def test_a_server_with_short_timeouts_gets_every_message_in_order(any_pair, way):
    count, buffer, seen = 300, np.zeros(LARGE // 8, np.int64), []

    def send():
        for number in range(count):
            message = np.full(buffer.size if number % 10 == 0 else 2, number)
            any_pair.near.send(any_pair.to_far, message).wait(PATIENCE)
            time.sleep(random.random() / 2000)

    async def receive(timeout):
        transfer = any_pair.far.receive(None, buffer)
        if way == "await":
            return await asyncio.wait_for(transfer, timeout)
        with transfer if way == "with" else contextlib.nullcontext():
            return transfer.wait(timeout)

    async def serve():
        while len(seen) < count:
            with contextlib.suppress(TimeoutError, asyncio.TimeoutError):
                seen.extend(np.unique(buffer[: await receive(random.random() / 2000) // 8]))
            buffer[:] = -1
            await asyncio.sleep(0)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    asyncio.run(asyncio.wait_for(serve(), PATIENCE))
    sender.join()
    assert seen == [*range(count)]


@pytest.mark.parametrize("turns", [0, 1])
def test_a_cancelled_task_passes_on_the_message_that_it_had_not_returned(pair, turns):
    async def main():
        received = pair.far.receive(None, bytearray(16))
        task = asyncio.create_task(received)
        for _ in range(turns):
            await asyncio.sleep(0)
        deliver(pair, b"first")
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and received.status == "cancelled"

    asyncio.run(main())
    assert take(pair.far) == b"first"


@pytest.mark.parametrize("way", ["drop", "with", "async with", "wait_for", "wait_for(0)"])
def test_a_read_that_is_given_up_writes_no_more(stranger, way):
    other = stranger("tcp:lo")
    remote, target = other.remote(LARGE), noise(LARGE)
    other.endpoint.read(bytearray(1), remote).wait(PATIENCE)
    other.stop()

    async def give_up():
        if way == "drop":
            other.endpoint.read(target, remote).wait(0.01)
        read = other.endpoint.read(target, remote)
        kept.append(read)
        if way == "with":
            with read:
                read.wait(0.01)
        if way == "async with":
            async with read:
                raise TimeoutError
        await asyncio.wait_for(read, 0.01 if way == "wait_for" else 0)

    kept = []
    with pytest.raises((TimeoutError, asyncio.TimeoutError)):
        asyncio.run(give_up())
    other.resume()
    other.endpoint.read(bytearray(LARGE), remote).wait(PATIENCE)
    assert np.array_equal(target, noise(LARGE))
    assert all(read.status == "cancelled" for read in kept)


@pytest.mark.parametrize("timed_out", [False, True])
def test_dropped_reads_are_cancelled_only_after_a_wait_has_ended_early(stranger, timed_out):
    other = stranger("tcp:lo")
    remote, targets = other.remote(LARGE), [noise(LARGE) for _ in range(3)]
    other.endpoint.read(bytearray(1), remote).wait(PATIENCE)
    other.stop()
    reads = [other.endpoint.read(target, remote) for target in targets]
    if timed_out:
        overdue(reads[0])
    del reads
    other.resume()
    with pytest.raises(polyrail.CancelledError) if timed_out else contextlib.nullcontext():
        other.endpoint.flush().wait(PATIENCE)
    other.endpoint.read(bytearray(LARGE), remote).wait(PATIENCE)
    assert all(target.all() if timed_out else not target.any() for target in targets)


def test_a_cancelled_task_ends_only_once_its_buffer_is_quiet(stranger):
    other = stranger("tcp:lo")
    remote = other.remote(1)
    other.endpoint.write(b"x", remote).wait(PATIENCE)
    other.stop()

    async def main():
        written = other.endpoint.write(b"y", remote)
        task = asyncio.ensure_future(written)
        for _ in range(3):
            await asyncio.sleep(0.02)
            assert task.cancel()
        other.resume()
        await asyncio.wait([task], timeout=PATIENCE)
        assert task.cancelled() and written.status == "ok"

    asyncio.run(main())


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_end_of_a_block_waits_raises_a_failure_and_cancels_a_receive(any_pair, asynchronous):
    async def leave(transfer):
        if asynchronous:
            async with transfer as entered:
                pass
        else:
            with transfer as entered:
                pass
        return entered.status

    target = np.zeros(LARGE, np.uint8)
    with any_pair.remote(target) as remote:
        assert asyncio.run(leave(any_pair.near.write(noise(LARGE), remote))) == "ok"
        assert np.array_equal(target, noise(LARGE))
        with pytest.raises(polyrail.RegionError):
            asyncio.run(leave(any_pair.near.write(b"x", remote, LARGE)))
    assert asyncio.run(leave(any_pair.far.receive(None, target))) == "cancelled"


def test_removing_a_peer_drops_its_messages_that_were_passed_on(pair, caplog):
    received = overdue(pair.far.receive(None, bytearray(16)))
    deliver(pair, b"first")
    del received
    pair.far.remove_peer(pair.to_near)
    assert "dropped 1 message that no receive took" in caplog.text
    assert not pair.far.receive(None, bytearray(16)).done()


def test_a_receive_keeps_its_buffer_only_until_it_is_known_to_be_done(pair):
    target = bytearray(5)
    received = pair.far.receive(None, target)
    deliver(pair, b"first")
    eventually(received.done)
    target.clear()
    del received
    assert not pair.far.receive(None, bytearray(16)).done()
