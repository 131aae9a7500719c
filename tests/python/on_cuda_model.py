"""Tests that test_gpu.py runs in a process whose CUDA driver is the model."""

import threading

import polyrail
import pytest
from cuda_tensors import DefaultStream, FastTensor, Stream, Tensor, use_gpu
from support import LARGE, PATIENCE, eventually, noise

KINDS = pytest.mark.parametrize("kind", [Tensor, FastTensor])


@pytest.fixture(autouse=True)
def stream():
    use_gpu(0)
    Stream.current = Stream()
    return Stream.current


@pytest.fixture
def pair(make_pair):
    return make_pair("shm,cuda_ipc")


@KINDS
def test_messages_cross_between_host_and_gpu(pair, kind):
    contents = noise(LARGE).tobytes()
    first, second, back = kind(bytes(LARGE)), kind(bytes(LARGE)), bytearray(LARGE + 1)
    pair.carry(contents, first)
    pair.carry(first, polyrail.Pointer(second.address, second.nbytes))
    pair.carry([second, b"!"], back)
    assert back == contents + b"!"


@KINDS
def test_pages_go_straight_from_gpu_to_gpu(pair, kind):
    source, target = kind(b"aaaabbbbcccc"), kind(bytes(12))
    with pair.remote(target) as remote:
        assert pair.near.path(remote, source).method == "ipc"
        assert pair.near.path(remote, polyrail.Pointer(source.address, 12)).method == "ipc"
        assert pair.near.path(remote, bytes(12)).method == "staged"
        pair.near.write_pages(source, [2, 0], remote, [0, 2], 4).wait(PATIENCE)
    assert bytes(target) == b"cccc\0\0\0\0aaaa"


@KINDS
@pytest.mark.parametrize("call", ["write", "region", "send", "receive"])
def test_a_transfer_waits_for_the_current_stream_unless_given_another(pair, stream, kind, call):
    tensor = kind(b"data")
    local = polyrail.expose(tensor, context=pair.context)
    with pair.remote(bytearray(4)) as remote:

        def start(**options):
            if call == "write":
                return pair.near.write(tensor, remote, **options)
            if call == "region":
                return pair.near.write_pages(local, [0], remote, [0], 4, **options)
            if call == "send":
                return pair.near.send(pair.to_far, tensor, **options)
            pair.far.send(pair.to_near, b"data")
            return pair.near.receive(None, tensor, **options)

        start().wait(PATIENCE)
        other = Stream()
        with stream.held_up():
            start(stream=other).wait(PATIENCE)
            start(stream=other.cuda_stream).wait(PATIENCE)
            transfer = start()
            with pytest.raises(polyrail.TimedOutError):
                transfer.wait(0.05)
        assert transfer.wait(PATIENCE) == 4


@KINDS
def test_the_default_stream_is_that_of_the_tensors_gpu(pair, kind):
    tensor = kind(b"data", gpu=1)
    Stream.current = None
    for buffer in (tensor, polyrail.Pointer(tensor.address, 4)):
        with pair.remote(bytearray(4)) as remote:
            pair.near.write(buffer, remote).wait(PATIENCE)
            use_gpu(1)
            with DefaultStream().held_up():
                use_gpu(0)
                transfer = pair.near.write(buffer, remote)
                use_gpu(1)
                with pytest.raises(polyrail.TimedOutError):
                    transfer.wait(0.05)
            assert transfer.wait(PATIENCE) == 4


@KINDS
def test_a_tensor_is_exposed_only_once_its_stream_has_finished_with_it(pair, stream, kind):
    tensor, regions = kind(b"data"), []

    def expose():
        use_gpu(0)
        regions.append(polyrail.expose(tensor, context=pair.context))

    exposer = threading.Thread(target=expose)
    with stream.held_up():
        exposer.start()
        exposer.join(0.1)
        assert not regions
    exposer.join(PATIENCE)
    assert regions


def test_a_graph_that_is_being_captured_stays_valid(pair, stream):
    tensor, other = FastTensor(b"data"), Stream()
    with pair.remote(bytearray(4)) as remote, stream.capturing():
        with pytest.raises(polyrail.Error, match="capturing a graph"):
            pair.near.write(tensor, remote)
        with pytest.raises(polyrail.Error, match="capturing a graph"):
            polyrail.expose(tensor, context=pair.context)
        Stream.current = other
        with polyrail.expose(tensor, context=pair.context):
            assert pair.near.write(tensor, remote).wait(PATIENCE) == 4


def test_a_message_is_passed_on_from_one_gpu_buffer_to_another(pair):
    first, second = Tensor(bytes(4)), Tensor(bytes(8))
    received = pair.far.receive(None, first)
    assert not received.done()
    pair.near.send(pair.to_far, b"data")
    eventually(received._has_ended)
    del received
    assert pair.far.receive(None, second).wait(PATIENCE) == 4
    assert bytes(second) == b"data\0\0\0\0"


def test_what_cannot_work_on_a_gpu_is_refused(pair):
    tensor = Tensor(bytes(8))
    with pair.remote(bytearray(16)) as remote:
        with pytest.raises(ValueError, match="host memory"):
            pair.near.write_pages(bytes(8), tensor, remote, [0, 0], 4)
        with pytest.raises(ValueError, match="several GPUs"):
            pair.near.write([tensor, Tensor(bytes(8), gpu=1)], remote)
        with pytest.raises(polyrail.Error, match="bad_address"):
            pair.near.write(polyrail.Pointer(tensor.address, 1 << 30), remote)
        tensor.managed.flags = 2
        with pytest.raises(ValueError, match="a copy"):
            pair.near.write(tensor, remote)
        tensor.managed.flags, tensor.managed.device = 0, (10, 0)
        tensor.__class__ = FastTensor
        with pytest.raises(ValueError, match="neither host nor CUDA"):
            pair.near.write(tensor, remote)
