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


def test_a_failed_write_outlasts_the_removal_of_its_peer(any_pair, remote):
    near = any_pair.near
    fail_unseen(any_pair, remote)
    near.remove_peer(any_pair.to_far)
    near.notify(near.add_peer(near.address), 1).wait(PATIENCE)
    with pytest.raises(polyrail.RegionError, match="out_of_bounds"):
        near.notify(near.add_peer(any_pair.far.address), 1).wait(PATIENCE)


def test_a_write_that_a_removal_cancelled_stops_one_notification(stranger):
    other = stranger("tcp:lo")
    near, address, remote = other.endpoint, other.bytes_of("endpoint.address"), other.remote(1)
    other.stop()
    written = near.write(b"x", remote)
    near.remove_peer(other.peer)
    eventually(written.done)
    other.resume()
    peer = near.add_peer(address)
    with pytest.raises(polyrail.CancelledError):
        near.notify(peer, 1).wait(PATIENCE)
    near.notify(peer, 2).wait(PATIENCE)


@pytest.mark.parametrize("seen_by", ["nothing", "other error", "wait", "status", "event", "info"])
def test_a_message_passes_a_gap_only_once_the_program_has_seen_it(any_pair, remote, seen_by):
    near, peer = any_pair.near, any_pair.to_far
    written = fail_unseen(any_pair, remote)
    near.send(peer, b"lost", 1).wait(PATIENCE)
    any_pair.carry(b"x", bytearray(1))
    received = near.receive(peer, bytearray(1))
    any_pair.far.remove_peer(any_pair.to_near)
    eventually(received.done)
    if seen_by in ("other error", "wait"):
        with pytest.raises(polyrail.Error):
            (received if seen_by == "wait" else written).wait()
    assert seen_by != "status" or received.status == "peer_closed"
    assert seen_by != "info" or near.peer_info(peer).status == "peer_closed"
    while seen_by == "event" and near.events.wait(PATIENCE).kind != "peer_down":
        pass
    peer = near.add_peer(any_pair.far.address)
    if seen_by in ("nothing", "other error"):
        with pytest.raises(polyrail.PeerError, match="peer_closed"):
            near.send(peer, b"y")
    near.send(peer, b"z")
    buffer = bytearray(1)
    assert any_pair.far.receive(None, buffer).wait(PATIENCE) == 1 and buffer == b"z"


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
