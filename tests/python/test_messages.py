"""Messages, peers, and their errors."""

import pickle

import numpy as np
import polyrail
import pytest
from support import LARGE, LOSS_OF_ONE, PATIENCE, eventually, noise


@pytest.mark.parametrize("size", [1, 20_000, 3 * LARGE + 1])
def test_a_message_arrives_whole(any_pair, size):
    target = np.zeros(size + 1, np.uint8)
    assert any_pair.carry(noise(size), target) == size
    assert np.array_equal(target, np.append(noise(size), 0))


def test_tags_choose_and_none_takes_any(pair):
    for tag, text in [(1, b"a"), (2**64 - 1, b"b"), (np.int64(3), b"c")]:
        pair.near.send(pair.to_far, text, tag)
    target = bytearray(1)
    for wanted, tag, text in [(3, 3, b"c"), (None, 1, b"a"), (None, 2**64 - 1, b"b")]:
        received = pair.far.receive(None, target, wanted)
        received.wait(PATIENCE)
        assert (received.peer, received.tag, target) == (pair.to_near, tag, text)


def test_a_transfer_is_polled_and_outlives_a_timeout(pair):
    received = pair.far.receive(None, bytearray(4))
    assert not received.done()
    assert (received.status, received.peer, received.tag) == ("pending", None, None)
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError) as raised:
            received.wait(timeout)
        assert isinstance(raised.value, polyrail.TimedOutError)
    pair.near.send(pair.to_far, b"abc")
    eventually(received.done)
    assert (received.status, received.wait(), received.wait(0)) == ("ok", 3, 3)
    assert not received.cancel()


def test_a_truncated_message_gives_both_sizes(pair):
    target = bytearray(2)
    with pytest.raises(polyrail.Error, match=r"5 bytes.* of 2") as raised:
        pair.carry(b"hello", target)
    assert (raised.value.status, target) == ("truncated", b"he")


def test_a_cancelled_receive_takes_no_message(pair):
    first, second = bytearray(1), bytearray(1)
    received = pair.far.receive(None, first)
    assert received.cancel()
    with pytest.raises(polyrail.CancelledError):
        received.wait(PATIENCE)
    pair.carry(b"x", second)
    assert (first, second) == (b"\0", b"x")


def test_a_full_queue_is_busy_until_it_drains(stranger):
    other = stranger("shm")
    other.stop()
    with pytest.raises(polyrail.BusyError):
        for _ in range(200_000):
            last = other.endpoint.send(other.peer, b"x")
    other.resume()
    other.begin("while True: endpoint.receive(peer, bytearray(1)).wait()")
    last.wait(PATIENCE)
    assert other.endpoint.send(other.peer, b"x").wait(PATIENCE) == 1


@pytest.mark.parametrize("rails", ["shm", "tcp:lo"])
def test_a_dead_peer_fails_its_transfers_and_is_an_event(stranger, rails):
    other = stranger(rails)
    endpoint = other.endpoint
    received = endpoint.receive(other.peer, bytearray(1))
    first = [endpoint.events.wait(PATIENCE) for _ in range(2)]
    assert {(e.kind, e.peer, e.rail) for e in first} == {
        ("peer_up", other.peer, ""),
        ("link_up", other.peer, rails),
    }
    other.kill()
    with pytest.raises(ConnectionError) as raised:
        received.wait(PATIENCE)
    info = endpoint.peer_info(other.peer)
    assert info.status == raised.value.status == "peer_dead"
    assert info.detail and info.detail in str(raised.value)
    while (event := endpoint.events.wait(PATIENCE)).kind != "peer_down":
        pass
    assert event.status == "peer_dead"


def test_events_keep_their_order_from_a_wait_to_a_poll(stranger):
    other = stranger("shm")
    endpoint = other.endpoint
    endpoint.path(other.peer, b"x")  # opens the link, which makes two events
    first = endpoint.events.wait(PATIENCE)
    other.kill()
    eventually(lambda: endpoint.peer_info(other.peer).status == "peer_dead")
    kinds = [event.kind for event in (first, *endpoint.events.poll())]
    assert set(kinds[:2]) == {"peer_up", "link_up"} and kinds[-1] == "peer_down"
    with pytest.raises(polyrail.TimedOutError):
        endpoint.events.wait(0.01)


def test_a_removed_peer_is_unknown(pair):
    received = pair.near.receive(pair.to_far, bytearray(1))
    pair.near.remove_peer(pair.to_far)
    assert received.status == "cancelled"
    with pytest.raises(polyrail.PeerError, match="unknown_peer"):
        pair.near.send(pair.to_far, b"x")


def test_addresses_peers_and_errors_survive_pickling(pair):
    error = polyrail.PeerError("gone", "peer_dead")
    address, peer, copy = pickle.loads(pickle.dumps((pair.far.address, pair.to_far, error)))
    assert type(address) is bytes
    assert {pair.near.add_peer(address): 1}[peer] == 1
    assert pair.near.peer_info(peer).address == address
    assert peer != pair.to_near and peer != peer.index
    assert (type(copy), str(copy), copy.status) == (polyrail.PeerError, "gone", "peer_dead")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda p: p.near.send(p.to_near, b""), ValueError, "another endpoint"),
        (lambda p: p.near.send(0, b""), TypeError, "Peer"),
        (lambda p: p.near.send(None, b""), TypeError, "Peer"),
        (lambda p: p.near.send(p.to_far, None), TypeError, "None"),
        (lambda p: p.near.send(p.to_far, b"", -1), ValueError, "tag"),
        (lambda p: p.near.send(p.to_far, b"", 2**64), ValueError, "tag"),
        (lambda p: p.near.send(p.to_far, b"", 1.0), TypeError, "tag"),
        (lambda p: p.near.send(p.to_far, b"", stream="main"), TypeError, "stream"),
        (lambda p: p.near.add_peer(p.far.address[:-1]), ValueError, "address"),
        (lambda p: p.near.add_peer("host:1"), TypeError, "bytes"),
        (lambda p: p.near.flush().wait(-1), ValueError, "timeout"),
        (lambda p: p.near.flush().wait(float("nan")), ValueError, "timeout"),
        (lambda p: p.near.flush().wait("1"), TypeError, "timeout"),
        (lambda p: polyrail.Endpoint("shm"), TypeError, "Context"),
        (lambda p: polyrail.Context(rails="pigeon"), ValueError, "pigeon"),
        (lambda p: polyrail.Context(peer_timeout=0), ValueError, "100 ms"),
        (lambda p: polyrail.allocate(-1), ValueError, "nbytes"),
        (lambda p: polyrail.allocate(2**60), polyrail.Error, "out_of_resources"),
        (lambda p: polyrail.Transfer(), TypeError, "constructor"),
    ],
)
def test_a_bad_argument_is_named(pair, call, error, words):
    with pytest.raises(error, match=words):
        call(pair)


def test_closing_ends_transfers_and_refuses_new_ones(stranger, caplog):
    other = stranger("shm")
    near, peer = other.endpoint, other.peer
    with other.remote(8) as remote:
        other.stop()
        received, sent = near.receive(None, bytearray(1)), near.send(peer, noise(LARGE))
        assert near.close(0.05) == near.close() == polyrail.CloseReport(1, 0)
        assert received.status == sent.status == "cancelled"
        eventually(lambda: LOSS_OF_ONE.search(caplog.text))
        for call in [
            lambda: near.send(peer, b""),
            lambda: near.receive(None, bytearray(1)),
            lambda: near.write(b"x", remote),
            lambda: near.read_pages(bytearray(1), [0], remote, [0], 1),
            lambda: near.notify(peer, 1),
            lambda: near.flush(),
            lambda: near.add_peer(near.address),
            lambda: near.path(peer, b""),
            near.notifications.wait,
            near.notifications.poll,
        ]:
            with pytest.raises(polyrail.ClosedError):
                call()
