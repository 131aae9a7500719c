"""A failure that the application has not looked at is logged, and stops a notification."""

import re
import threading

import polyrail
import pytest
from support import PATIENCE, eventually, run_script


@pytest.fixture
def remote(any_pair):
    with any_pair.remote(bytearray(1)) as remote:
        yield remote


def fail_unseen(pair, remote):
    written = pair.near.write(b"xy", remote)
    eventually(written.done)
    return written


def test_only_the_failures_that_nobody_looked_at_are_logged(any_pair, remote, caplog):
    assert fail_unseen(any_pair, remote).status == "out_of_bounds"
    with pytest.raises(polyrail.RegionError):
        fail_unseen(any_pair, remote).wait()
    any_pair.near.receive(None, bytearray(1)).cancel()
    kept = fail_unseen(any_pair, remote)
    assert "nobody looked" not in caplog.text
    del kept
    assert re.search(r"a write\(\) failed, and nobody looked: .*out_of_bounds", caplog.text)


def test_a_flood_of_failures_is_counted_in_few_lines(any_pair, remote, caplog):
    for _ in range(1000):
        any_pair.near.read(bytearray(2), remote)
    any_pair.near.close()
    counts = re.findall(r"(a|\d+) (?:more calls of )?read\(\) failed", caplog.text)
    assert len(counts) < 100 and sum(1 if count == "a" else int(count) for count in counts) == 1000


def test_a_failure_whose_transfer_is_kept_is_logged_at_exit():
    _, errors = run_script("""
        import os, polyrail
        os.environ["POLYRAIL_RAILS"] = "shm"
        endpoint = polyrail.Endpoint()
        endpoint.send(endpoint.add_peer(endpoint.address), b"xy").wait()
        kept = endpoint.receive(None, bytearray(1))
        while not kept.done():
            pass
    """)
    assert errors.count("a receive() failed, and nobody looked") == 1


@pytest.mark.parametrize("dropped", [False, True])
def test_a_notification_fails_until_a_failed_write_has_been_seen(any_pair, remote, dropped):
    near, peer = any_pair.near, any_pair.to_far
    written = [fail_unseen(any_pair, remote) for _ in range(2)]
    assert dropped or written.pop().status == "out_of_bounds"
    if dropped:
        written.clear()
    for notification in [near.notify(peer, 1), near.notify(peer, 2)]:
        with pytest.raises(polyrail.RegionError, match="out_of_bounds"):
            notification.wait(PATIENCE)
    near.notify(peer, 3).wait(PATIENCE)
    assert any_pair.far.notifications.wait(PATIENCE).value == 3


def test_a_flush_tells_of_a_failed_write_only_if_it_is_looked_at(any_pair, remote):
    fail_unseen(any_pair, remote)
    eventually(any_pair.near.flush().done)
    with pytest.raises(polyrail.RegionError):
        any_pair.near.flush().wait(PATIENCE)
    any_pair.near.notify(any_pair.to_far, 1).wait(PATIENCE)
    assert any_pair.far.notifications.wait(PATIENCE).value == 1


def test_a_notification_fails_even_if_another_thread_takes_the_writes_completion(any_pair, remote):
    near = any_pair.near
    waiter = threading.Thread(target=near.receive(None, bytearray(1)).wait, daemon=True)
    waiter.start()
    for _ in range(300):
        near.write(b"xy", remote)
        with pytest.raises(polyrail.RegionError):
            near.notify(any_pair.to_far, 1).wait(PATIENCE)
    any_pair.far.send(any_pair.to_near, b"x")
    waiter.join(PATIENCE)
    assert any_pair.far.notifications.poll() == []
