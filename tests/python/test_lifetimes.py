"""A buffer lives for as long as the library or a peer may touch it, and no longer."""

import ctypes
import gc
import weakref

import numpy as np
import polyrail
import pytest
from support import LARGE, PATIENCE, eventually, noise


def watched(array):
    """Gives the array in a list, to be popped, and a function that tells whether it lives."""
    reference = weakref.ref(array)
    return [array], lambda: reference() is not None


def test_a_dropped_transfer_goes_on_with_its_dropped_buffer(any_pair):
    source, alive = watched(noise(LARGE))
    any_pair.near.send(any_pair.to_far, source.pop())
    any_pair.near.events.poll()
    assert alive()
    target = np.zeros(LARGE, np.uint8)
    any_pair.far.receive(None, target).wait(PATIENCE)
    assert np.array_equal(target, noise(LARGE))
    eventually(lambda: any_pair.near.notifications.poll() or not alive())


def test_a_kept_transfer_lets_its_buffer_go_when_it_ends(pair):
    target = bytearray(4)
    received = pair.far.receive(None, target)
    with pytest.raises(polyrail.TimedOutError):
        received.wait(0)
    with pytest.raises(BufferError):
        target.clear()
    received.cancel()
    target.clear()
    assert received.status == "cancelled"


def test_a_program_that_never_waits_does_not_hoard_buffers(pair):
    pair.carry(b"", bytearray(1))
    source, alive = watched(noise(8))
    pair.near.send(pair.to_far, source.pop())
    for _ in range(600):
        pair.near.send(pair.to_far, b"")
    assert not alive()


def test_a_pointer_keeps_its_owner(pair):
    owner, alive = watched(noise(8))
    pointer = polyrail.Pointer(owner[0].ctypes.data, 8, owner=owner.pop())
    received = pair.far.receive(None, pointer)
    del pointer
    assert alive()
    received.cancel()
    assert not alive()


def test_a_torch_tensor_that_is_given_other_memory_keeps_the_old(pair, torch):
    memory, alive = watched(noise(8))
    tensor = torch.from_numpy(memory.pop())
    received = pair.far.receive(None, tensor)
    tensor.data = torch.zeros(1, dtype=torch.uint8)
    assert alive()
    received.cancel()
    assert not alive()


def test_an_endpoint_closes_once_its_last_transfer_is_dropped_too(pair):
    endpoint = polyrail.Endpoint(pair.context)
    target, alive = watched(noise(8))
    other = endpoint.receive(None, target.pop(), 1)
    kept = endpoint.receive(None, bytearray(1))
    peer = pair.near.add_peer(endpoint.address)
    del endpoint
    pair.near.send(peer, b"x")
    assert kept.wait(PATIENCE) == 1 and alive()
    del kept, other
    assert not alive()
    eventually(lambda: pair.near.peer_info(peer).status == "peer_closed")


def test_a_region_keeps_its_buffer_until_it_is_revoked_or_dropped(pair):
    for end in (lambda regions: regions[0].revoke(), list.clear):
        buffer, alive = watched(noise(8))
        regions = [polyrail.expose(buffer.pop(), context=pair.context)]
        remote = pair.near.import_region(pair.to_far, regions[0].key)
        pair.near.write(b"x", remote).wait(PATIENCE)
        assert alive()
        end(regions)
        assert not alive()
        with pytest.raises(polyrail.RegionError):
            pair.near.write(b"x", remote).wait(PATIENCE)


@pytest.mark.parametrize(
    "kind", ["numpy", "ctypes", pytest.param("torch", marks=pytest.mark.torch)]
)
def test_a_region_that_only_its_own_buffer_keeps_is_revoked_and_collected(pair, kind, request):
    class Array(np.ndarray):
        pass

    if kind == "torch":
        buffer = request.getfixturevalue("torch").zeros(8)
    else:
        buffer = Array(8) if kind == "numpy" else (ctypes.c_char * 64)()
    buffer.region = polyrail.expose(buffer, context=pair.context)
    remote, alive = pair.near.import_region(pair.to_far, buffer.region.key), weakref.ref(buffer)
    gc.collect()
    pair.near.write(b"x", remote).wait(PATIENCE)
    del buffer
    gc.collect()
    assert alive() is None
    with pytest.raises(polyrail.RegionError, match="revoked"):
        pair.near.write(b"x", remote).wait(PATIENCE)


def test_a_transfer_keeps_its_local_region(stranger):
    other = stranger("tcp:lo")
    remote = other.remote(8)
    other.stop()
    local = polyrail.expose(bytearray(b"abcd"), "", context=other.context)
    written = other.endpoint.write_pages(local, [0], remote, [1], 4)
    del local
    other.resume()
    written.wait(PATIENCE)
    assert other.bytes_of("memory") == b"\0\0\0\0abcd"


def test_a_write_to_a_stopped_peer_is_done_only_once_it_is_quiet(stranger):
    other = stranger("tcp:lo")
    remote = other.remote(1000)
    other.endpoint.write(b"x", remote).wait(PATIENCE)
    other.stop()
    source, alive = watched(noise(1000))
    written = other.endpoint.write(source.pop(), remote)
    with pytest.raises(polyrail.TimedOutError):
        written.wait(0.02)
    assert not written.cancel()
    assert written.cancel(force=True)
    eventually(lambda: written.done() or written.status == "unfenced")
    with pytest.raises(polyrail.TimedOutError) as raised:
        written.wait(0.01)
    assert raised.value.status == "unfenced" and alive()
    other.resume()
    with pytest.raises(polyrail.CancelledError, match="may have taken effect"):
        written.wait(PATIENCE)
    assert not alive()


def stop_in_a_copy(other):
    """Gives a region that a stopped peer is writing to, and tells whether its buffer lives."""
    other.begin("import contextlib; source = b'x' * (16 << 20)")
    for _ in range(50):
        buffer, alive = watched(np.zeros(16 * LARGE, np.uint8))
        region = polyrail.expose(buffer[0], context=other.context)
        other.begin(f"remote = endpoint.import_region(peer, {region.key!r})")
        loop = "with contextlib.suppress(polyrail.RegionError):\n while True: "
        other.begin(f"exec({loop + 'endpoint.write(source, remote).wait()'!r})")
        eventually(lambda: buffer[0][-1] != 0)  # noqa: B023
        buffer.clear()
        other.stop()
        try:
            region.revoke(0.15)
        except polyrail.TimedOutError as error:
            assert error.status == "unfenced"
            return region, alive
        other.resume()
    pytest.fail("the peer never stopped in the middle of a copy")


def test_revoking_waits_for_a_peer_that_stopped_in_a_copy(stranger):
    other = stranger("shm")
    region, alive = stop_in_a_copy(other)
    assert alive()
    other.resume()
    region.revoke(PATIENCE)
    assert not alive()


def test_a_dropped_region_keeps_its_buffer_for_a_peer_that_stopped_in_a_copy(stranger):
    other = stranger("shm")
    alive = stop_in_a_copy(other)[1]
    polyrail.allocate(1, context=other.context)
    assert alive()
    other.resume()
    eventually(lambda: polyrail.allocate(1, context=other.context) and not alive())
