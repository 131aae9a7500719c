"""Threads and event loops that share an endpoint."""

import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polyrail
import pytest
from support import LARGE, PATIENCE, noise

ROUNDS = 150


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def exchange(endpoint, peer, tag):
    """Yields the transfers to wait for, while both sides send each other the same."""
    for turn in range(ROUNDS):
        source = noise(40_000 if turn % 10 == 0 else 16, seed=tag * ROUNDS + turn)
        target = np.zeros_like(source)
        yield from [endpoint.receive(peer, target, tag), endpoint.send(peer, source, tag)]
        assert np.array_equal(target, source)


def by_waiting(transfers):
    for transfer in transfers:
        transfer.wait(PATIENCE)


def by_polling(transfers):
    for transfer in transfers:
        while not transfer.done():
            time.sleep(0)


def by_awaiting(transfers):
    async def main():
        for transfer in transfers:
            await transfer

    run(main())


def test_threads_that_wait_poll_and_await_share_endpoints(any_pair):
    ways = [by_waiting, by_awaiting, by_polling] * 2
    sides = [(any_pair.near, any_pair.to_far), (any_pair.far, any_pair.to_near)]
    with ThreadPoolExecutor(2 * len(ways)) as pool:
        jobs = [
            pool.submit(way, exchange(*side, i)) for i, way in enumerate(ways) for side in sides
        ]
        for job in jobs:
            job.result()
    assert any_pair.near.statistics().peers[0].bytes_sent == 6 * (15 * 40_000 + 135 * 16)


def test_each_notification_goes_to_one_of_several_threads(pair):
    def take():
        return list(iter(lambda: pair.far.notifications.wait(PATIENCE).value, 0))

    with ThreadPoolExecutor(3) as pool:
        takers = [pool.submit(take) for _ in range(3)]
        for value in [*range(1, 2000), 0, 0, 0]:
            pair.near.notify(pair.to_far, value)
        assert sorted(value for taker in takers for value in taker.result()) == [*range(1, 2000)]


def test_closing_wakes_every_kind_of_waiter(pair):
    async def notifications():
        return [each async for each in pair.near.notifications]

    received = pair.near.receive(None, bytearray(1))
    with ThreadPoolExecutor(4) as pool:
        waiting = pool.submit(received.wait)
        awaiting = pool.submit(run, received)
        taking = pool.submit(pair.near.events.wait)
        iterating = pool.submit(run, notifications())
        time.sleep(0.05)
        pair.near.close()
        assert isinstance(waiting.exception(), polyrail.CancelledError)
        assert isinstance(awaiting.exception(), polyrail.CancelledError)
        assert isinstance(taking.exception(), polyrail.ClosedError)
        assert iterating.result() == []


def test_a_region_is_revoked_while_a_thread_sleeps_on_the_endpoint(any_pair):
    received = any_pair.far.receive(None, bytearray(1))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(received.wait, PATIENCE)
        with any_pair.remote(bytearray(LARGE)) as remote:
            any_pair.near.write(noise(LARGE), remote).wait(PATIENCE)
            time.sleep(0.02)
        assert received.cancel()
        assert isinstance(waiting.exception(), polyrail.CancelledError)


def test_one_loop_drives_both_sides(any_pair):
    targets = np.zeros((300, 50_000), np.uint8)
    sources = noise(*targets.shape)

    async def main():
        receives = [any_pair.far.receive(None, row, i) for i, row in enumerate(targets)]
        sends = [any_pair.near.send(any_pair.to_far, row, i) for i, row in enumerate(sources)]
        assert await asyncio.gather(*receives, *sends, receives[0]) == [50_000] * 601
        asyncio.get_running_loop().call_later(0.01, any_pair.near.notify, any_pair.to_far, 7)
        assert (await any_pair.far.notifications).value == 7

    run(main())
    assert np.array_equal(targets, sources)


def test_a_cancelled_task_leaves_a_shielded_transfer_and_the_inbox_as_they_were(pair):
    received = pair.far.receive(None, bytearray(1))

    async def give_up():
        for subject in (asyncio.shield(received), pair.far.notifications):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(subject, 0.01)
        pair.near.send(pair.to_far, b"x")
        pair.near.notify(pair.to_far, 7)
        assert await received == 1
        assert (await pair.far.notifications).value == 7

    run(give_up())


@pytest.mark.parametrize("subject", ["transfer", "inbox"])
def test_an_await_lets_the_loop_run_even_if_it_need_not_wait(pair, subject):
    sent = pair.near.notify(pair.to_far, 1)
    pair.near.notify(pair.to_far, 2).wait(PATIENCE)
    sent.wait(PATIENCE)
    pair.far.notifications.wait(PATIENCE)
    pair.carry(b"", bytearray(1))
    turns = []

    async def main():
        asyncio.get_running_loop().call_soon(turns.append, "loop")
        await (sent if subject == "transfer" else pair.far.notifications)
        turns.append("task")

    run(main())
    assert turns == ["loop", "task"]


def test_an_idle_await_neither_turns_the_loop_nor_spins(any_pair):
    any_pair.carry(b"", bytearray(1))
    turns = 0

    async def main():
        selector = asyncio.get_running_loop()._selector
        select = selector.select

        def counting(timeout):
            nonlocal turns
            turns += 1
            return select(timeout)

        selector.select = counting
        threading.Timer(0.3, any_pair.near.send, (any_pair.to_far, b"x")).start()
        await any_pair.far.receive(None, bytearray(1))

    before = time.process_time()
    run(main())
    assert turns < 20
    assert time.process_time() - before < 0.15


def test_loops_and_endpoints_leave_no_descriptor_or_thread(pair):
    async def main():
        with polyrail.Endpoint(pair.context) as endpoint:
            own = endpoint.add_peer(endpoint.address)
            asyncio.get_running_loop().call_soon(endpoint.send, own, b"x")
            await endpoint.receive(own, bytearray(1))

    def held():
        return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))

    run(main())
    before = held()
    for _ in range(10):
        run(main())
    assert held() < before + 5  # a joined thread may stay listed for a moment
