"""Regions, reads, writes, pages and notifications."""

import numpy as np
import polyrail
import pytest
from polyrail import Grid
from support import PATIENCE, eventually, noise


def test_a_write_and_a_read_reach_another_process(stranger):
    other = stranger("shm")
    remote = other.remote(8)
    assert remote.peer == other.peer
    assert other.endpoint.write([b"po", b"ly"], remote, 2).wait(PATIENCE) == 4
    assert other.bytes_of("memory") == b"\0\0poly\0\0"
    parts = [bytearray(1), bytearray(3)]
    other.endpoint.read(parts, remote, offset=3).wait(PATIENCE)
    assert parts == [b"o", b"ly\0"]


@pytest.mark.parametrize(
    "form",
    ["int32", "uint32", "int64", "uint64", "list", pytest.param("torch", marks=pytest.mark.torch)],
)
def test_shuffled_pages_go_there_and_back(any_pair, form, request):
    random = np.random.default_rng(1)
    ours, theirs = random.permutation(1000)[:700], random.permutation(900)[:700]
    if form == "torch":
        given = request.getfixturevalue("torch").from_numpy
    else:
        given = np.ndarray.tolist if form == "list" else lambda pages: pages.astype(form)
    source, target, back = noise(1000, 576), np.zeros((900, 576), "B"), np.zeros((1000, 576), "B")
    near = any_pair.near
    with any_pair.remote(target) as remote:
        written = near.write_pages(source, given(ours), remote, given(theirs), 576)
        assert written.wait(PATIENCE) == 700 * 576
        near.read_pages(back, given(ours), remote, given(theirs), 576).wait(PATIENCE)
    assert np.array_equal(target[theirs], source[ours])
    assert np.array_equal(back[ours], source[ours])
    assert np.count_nonzero(target) == np.count_nonzero(back) == 700 * 576


def test_layers_go_from_a_region_of_tensors_to_another_layout(any_pair):
    layers = [noise(6, 32, seed=layer) for layer in range(3)]
    target = np.zeros((5, 3, 32), np.uint8)  # a page's layers lie together, after a spare page
    with (
        polyrail.expose(layers, "", context=any_pair.context) as local,
        any_pair.remote(target) as remote,
    ):
        assert local.nbytes == 3 * 6 * 32
        grids = {
            "local_grid": Grid(layer_stride=6 * 32),
            "remote_grid": Grid(start=96, page_stride=96, layer_stride=32),
        }
        any_pair.near.write_pages(local, [5, 2], remote, range(2), 32, layers=3, **grids).wait()
    assert np.array_equal(target[1:3], np.stack(layers, axis=1)[[5, 2]])
    assert not target[[0, 3, 4]].any()


def test_each_sides_buffers_are_its_layers_whatever_their_size(any_pair):
    ours = [noise(4, 8, seed=layer) for layer in range(3)]
    theirs = [np.zeros((6, 8), np.uint8) for _ in range(3)]
    with (
        polyrail.expose(ours, "", context=any_pair.context) as local,
        any_pair.remote(theirs) as remote,
    ):
        for page, grid in [(6, None), (1, Grid(layer_stride=ours[0].nbytes))]:
            with pytest.raises(polyrail.RegionError, match="layer"):
                any_pair.near.write_pages(
                    local, [0], remote, [page], 8, layers=2, remote_grid=grid
                ).wait(PATIENCE)
        any_pair.near.write_pages(local, [3], remote, [5], 8, layers=3).wait(PATIENCE)
    assert np.array_equal(np.stack(theirs)[:, 5], np.stack(ours)[:, 3])
    assert not np.stack(theirs)[:, :5].any()


def test_a_batch_moves_pieces_of_any_size(any_pair):
    target, back = bytearray(b"." * 8), bytearray(b"." * 4)
    with any_pair.remote(target) as remote:
        written = any_pair.near.write_batch(b"abcdef", np.array([3, 0]), remote, [0, 6], [3, 1])
        assert written.wait(PATIENCE) == 4
        any_pair.near.read_batch(back, [0, 2], remote, [6, 1], [1, 2]).wait(PATIENCE)
    assert (target, back) == (b"def...a.", b"a.ef")


def test_notifications_follow_their_bytes_in_order(any_pair):
    target, inbox = bytearray(3), any_pair.far.notifications
    assert inbox.poll() == []
    with pytest.raises(polyrail.TimedOutError):
        inbox.wait(0.01)
    with any_pair.remote(target) as remote:
        any_pair.near.write(b"abc", remote, notify=2**64 - 1)
        assert inbox.wait(PATIENCE) == polyrail.Notification(any_pair.to_near, 2**64 - 1, 3)
        assert target == b"abc"
    for value in range(500):
        any_pair.near.notify(any_pair.to_far, value)
    seen = []
    eventually(lambda: seen.extend(inbox.poll()) or len(seen) == 500)
    assert [(each.value, each.nbytes) for each in seen] == [(value, 0) for value in range(500)]


def test_untaken_notifications_hold_their_sender_back_and_none_is_lost(pair):
    own, count = pair.near.add_peer(pair.near.address), (2 << 16) + 1000
    for value in range(count):
        last = pair.near.notify(own, value)
    with pytest.raises(TimeoutError):
        last.wait(0.3)
    assert all(pair.near.notifications.wait(PATIENCE).value == value for value in range(count))
    last.wait(PATIENCE)


def test_rights_bounds_and_revocation_are_enforced(any_pair):
    near, target = any_pair.near, bytearray(4)
    with any_pair.remote(b"text", "r") as readable, any_pair.remote(target, "w") as writable:
        for transfer, status in [
            (near.write(b"x", readable), "access_denied"),
            (near.read(bytearray(1), writable), "access_denied"),
            (near.write(b"xy", writable, 3), "out_of_bounds"),
        ]:
            with pytest.raises(polyrail.RegionError) as raised:
                transfer.wait(PATIENCE)
            assert raised.value.status == transfer.status == status
        with pytest.raises(polyrail.RegionError):
            near.flush(any_pair.to_far).wait(PATIENCE)
        near.flush().wait(PATIENCE)
    with pytest.raises(polyrail.RegionError, match="revoked"):
        near.write(b"late", writable).wait(PATIENCE)
    assert target == bytes(4)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"local_pages": np.zeros(2)}, TypeError, "local_pages must hold 32- or 64-bit integers"),
        ({"remote_pages": np.zeros(2, np.int16)}, TypeError, "remote_pages must hold"),
        ({"local_pages": np.zeros(2, bool)}, TypeError, "integers"),
        ({"local_pages": np.zeros(2, ">i4")}, TypeError, "integers"),
        ({"local_pages": [0, 1.0]}, TypeError, "integer"),
        ({"local_pages": [True, False]}, TypeError, "mask"),
        ({"local_pages": np.zeros((2, 1), int)}, ValueError, "one dimension"),
        ({"local_pages": np.zeros(4, int)[::2]}, ValueError, "contiguous"),
        ({"local_pages": np.array([0, -1], np.int32)}, ValueError, "from 0"),
        ({"local_pages": np.array([0, -1])}, ValueError, "from 0"),
        ({"local_pages": np.array([0, 2**32])}, ValueError, "from 0"),
        ({"local_pages": [0, 2**32]}, ValueError, "from 0"),
        ({"local_pages": range(2**40)}, ValueError, "4,194,304"),
        ({"local_pages": [0]}, ValueError, "has 1 items, but remote_pages has 2"),
        ({"local_pages": [0, 2]}, polyrail.RegionError, "out_of_bounds"),
        ({"remote_pages": [0, 2]}, polyrail.RegionError, "out_of_bounds"),
        ({"page_bytes": 0}, ValueError, "page_bytes"),
        ({"layers": 2}, ValueError, "layer_stride"),
        ({"local_grid": 4}, TypeError, "Grid"),
        ({"notify": b"done"}, TypeError, "notify"),
        ({"local": bytes(8)}, ValueError, "read-only"),
    ],
)
def test_bad_pages_are_refused_and_nothing_moves(pair, changes, error, words):
    local = bytearray(8)
    usual = {"local": local, "local_pages": [0, 1], "remote_pages": [0, 1], "page_bytes": 4}
    with pair.remote(noise(8)) as remote, pytest.raises(error, match=words):
        pair.near.read_pages(remote=remote, **usual | changes).wait(PATIENCE)
    assert local == bytes(8)


def test_bad_batches_and_offsets_are_refused(pair):
    with pair.remote(bytearray(8)) as remote:
        with pytest.raises(ValueError, match="lengths has 2"):
            pair.near.write_batch(b"abcd", [0], remote, [0], [1, 1])
        for offset, length in [(3, 2), (5, 0), (2, 2**64 - 1)]:
            with pytest.raises(polyrail.RegionError, match="piece 0"):
                pair.near.write_batch(b"abcd", [offset], remote, [0], [length])
        with pytest.raises(polyrail.RegionError):
            pair.near.write([b"a", b"b"], remote, 2**64 - 1)


def test_handles_work_only_where_and_while_they_should(pair):
    with pair.remote(bytearray(8)) as remote:
        with pytest.raises(ValueError, match="another endpoint"):
            pair.far.write(b"x", remote)
        foreign = polyrail.expose(bytearray(1), context=polyrail.Context(rails="shm"))
        fixed = polyrail.expose(b"x", "r", context=pair.context)
        for local, words in [(foreign, "another context"), (fixed, "read-only")]:
            with pytest.raises(ValueError, match=words):
                pair.near.read_pages(local, [0], remote, [0], 1)
        fixed.revoke()
        with pytest.raises(polyrail.RegionError, match="revoked"):
            pair.near.write_pages(fixed, [0], remote, [0], 1)
        with remote:
            posted = pair.near.write(b"x", remote)
        assert posted.wait(PATIENCE) == 1
        with pytest.raises(polyrail.RegionError, match="closed"):
            pair.near.write(b"x", remote)
    with pytest.raises(polyrail.RegionError, match="damaged_key"):
        pair.near.import_region(pair.to_far, b"no key")
    with pytest.raises(ValueError, match="access"):
        polyrail.expose(bytearray(1), "x")


def test_a_priority_is_taken_by_name(any_pair):
    source, target, near = noise(100, 1000), np.zeros((100, 1000), "B"), any_pair.near
    with any_pair.remote(target) as remote:
        for priority in ("low", "normal", "high", None):
            assert near.write(source, remote, priority=priority).wait(PATIENCE) == source.nbytes
        with pytest.raises(ValueError, match="'low', 'normal' or 'high', not 'urgent'"):
            near.read(source, remote, priority="urgent")
        with pytest.raises(TypeError, match="priority must be a str"):
            near.send(any_pair.to_far, source, priority=2)
    assert np.array_equal(target, source)
