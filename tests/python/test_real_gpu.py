"""PyTorch's CUDA tensors between two processes. scripts/test-gpu runs it for each allocator."""

import contextlib
import importlib.util
import os
import pickle
import random
import threading
from pathlib import Path

import polyrail
import pytest
from support import PATIENCE, Stranger, eventually, run_script

pytestmark = pytest.mark.torch
MIB = 1 << 20
GIB = 1 << 30
DIRECT = "shm,cuda_ipc"
POOLED = "cudaMallocAsync" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")


class Other(Stranger):
    """A peer that has gpu_support's names."""

    def __init__(self, rails):
        super().__init__(rails)
        self.begin(f"sys.path.append({str(Path(__file__).parent)!r})")
        self.begin("import pickle; from gpu_support import *")

    def value_of(self, expression):
        return pickle.loads(self.bytes_of(f"pickle.dumps({expression})"))

    def expose(self, expression):
        self.begin(f"memory = {expression}; region = polyrail.expose(memory, context=context)")
        return self.endpoint.import_region(self.peer, self.bytes_of("region.key"))

    def bytes_over_ipc(self):
        rails = [rail for rail in self.endpoint.statistics().rails if rail.name == "cuda_ipc"]
        return sum(rail.bytes_sent + rail.bytes_received for rail in rails)

    def end(self):
        self.kill()
        self.endpoint.close(0)


@pytest.fixture(scope="module")
def gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
    return importlib.import_module("gpu_support")


@pytest.fixture(scope="module", params=[DIRECT, "tcp:lo"])
def other(gpu, request):
    started = Other(request.param)
    started.maps = request.param == DIRECT and not POOLED
    yield started
    started.end()


@pytest.fixture
def newcomer(gpu):
    started = Other(DIRECT)
    yield started
    started.end()


@contextlib.contextmanager
def crossing(other, nbytes):
    before = other.bytes_over_ipc()
    yield
    if nbytes >= MIB:
        assert other.bytes_over_ipc() - before == (nbytes if other.maps else 0)


# The largest spans several of the 20 MiB blocks of an expandable segment.
@pytest.mark.parametrize("count", [1, 1000, 300_001, 24 * MIB])
def test_tensors_and_views_go_both_ways(gpu, torch, other, count):
    for dtype in (torch.uint8, torch.bfloat16, torch.float8_e4m3fn, torch.float32):
        sent, back = gpu.contents(count + 3, count, dtype)[3:], gpu.blank(count, dtype)
        other.begin(f"t = blank({count}, {dtype}); endpoint.receive(peer, t).wait()")
        other.begin("endpoint.send(peer, t).wait()")
        with crossing(other, 2 * sent.nbytes if sent.nbytes >= MIB else 0):
            other.endpoint.send(other.peer, sent).wait(PATIENCE)
            other.endpoint.receive(other.peer, back).wait(PATIENCE)
        assert torch.equal(back.view(torch.uint8), sent.view(torch.uint8))


@pytest.mark.parametrize("count", [8, 4 * MIB])
def test_transfers_wait_for_the_kernels_before_them(gpu, torch, other, count):
    result, tensor = gpu.contents(count, 1), gpu.blank(count)
    other.begin(f"t = blank({count}); endpoint.receive(peer, t).wait()")
    other.begin(f"endpoint.send(peer, contents({count}, 2)).wait()")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        gpu.compute_for(0.1)
        tensor.copy_(result)
        other.endpoint.send(other.peer, tensor).wait(PATIENCE)
        gpu.compute_for(0.1)
        read_late = tensor.clone()
        other.endpoint.receive(other.peer, tensor).wait(PATIENCE)
    assert other.value_of("holds(t, 1)")
    assert gpu.holds(tensor, 2)
    assert gpu.holds(read_late, 1)


def test_a_transfer_waits_for_no_other_stream(gpu, torch, other):
    source, busy = gpu.contents(4 * MIB, 1), torch.cuda.Stream()
    pages = list(range(255, -1, -1)), list(range(256))
    remote = other.expose("blank(4 * MIB)")

    def transfer():
        other.endpoint.write(source, remote).wait(PATIENCE)
        other.endpoint.write_pages(source, pages[0], remote, pages[1], 4096).wait(PATIENCE)

    transfer()  # the first of each kind may wait for the whole GPU
    with torch.cuda.stream(busy):
        gpu.compute_for(2)
    transfer()
    assert not busy.query()
    busy.synchronize()


def test_memory_that_went_back_to_the_driver_is_mapped_afresh(gpu, other):
    target = gpu.blank(64 * MIB)
    for seed in range(4):
        other.begin(f"endpoint.send(peer, contents(64 * MIB, {seed})).wait()")
        other.begin("torch.cuda.empty_cache()")
        other.endpoint.receive(other.peer, target).wait(PATIENCE)
        assert gpu.holds(target, seed)


@pytest.mark.parametrize("page_bytes", [1, 6, 20, 576, 1000, 16384, 300_000])
def test_pages_of_a_kv_cache(gpu, torch, other, page_bytes):
    layers, pages = 3, min(50_000, 32 * MIB // page_bytes)
    size = pages * page_bytes
    ours, theirs = (torch.randperm(pages)[: pages // 2] for _ in range(2))
    source = [gpu.contents(size, layer) for layer in range(layers)]
    remote = other.expose(f"[blank({size}) for _ in range({layers})]")
    with polyrail.expose(source, "", context=other.context) as local:
        other.endpoint.write_pages(local, ours, remote, theirs, page_bytes, layers=layers).wait()
    back = gpu.blank(layers * size)
    other.endpoint.read(back, remote).wait(PATIENCE)
    expected = torch.zeros_like(back).view(layers, pages, -1)
    expected[:, theirs] = torch.stack(source).view(layers, pages, -1)[:, ours]
    assert torch.equal(back, expected.flatten())


def test_many_transfers_at_once_of_any_length_and_alignment(gpu, torch, other):
    chance = random.Random(1)
    source, back = gpu.contents(64 * MIB, 1), gpu.blank(64 * MIB)
    expected, remote = torch.zeros_like(source), other.expose("blank(64 * MIB)")
    at, pieces = 0, []
    while (length := int(2 ** chance.uniform(0, 19))) + at <= len(source):
        pieces.append((chance.randrange(len(source) - length), at, length))
        at += length + chance.randrange(3)
    writes = [other.endpoint.write(source[s : s + n], remote, at) for s, at, n in pieces]
    for write, (start, at, length) in zip(writes, pieces, strict=True):
        assert write.wait(PATIENCE) == length
        expected[at : at + length] = source[start : start + length]
    _, offsets, lengths = zip(*pieces, strict=True)
    other.endpoint.read_batch(back, list(offsets), remote, list(offsets), list(lengths)).wait()
    assert torch.equal(back, expected)


def test_lengths_and_offsets_beyond_32_bits(gpu, torch, newcomer):
    source, page = gpu.contents(5 * GIB, 1), 4096
    remote = newcomer.expose("blank(5 * GIB)")
    newcomer.endpoint.write(source, remote).wait(PATIENCE)
    assert newcomer.value_of("holds(memory, 1)")
    theirs, back = len(source) // page - 1 - 7 * torch.arange(100), gpu.blank(100 * page)
    newcomer.endpoint.read_pages(back, list(range(100)), remote, theirs, page).wait(PATIENCE)
    assert torch.equal(back, source.view(-1, page)[theirs].flatten())


def test_nothing_lands_after_a_cancel_or_a_revocation(gpu, torch, other):
    size = GIB if other.maps else 64 * MIB
    target, remote = gpu.blank(size), other.expose(f"contents({size}, 1)")
    other.endpoint.read(target, remote).wait(PATIENCE)
    for _ in range(5):
        reads = [other.endpoint.read(target, remote) for _ in range(8)]
        reads[0].wait(PATIENCE)
        for read in reversed(reads):
            read.cancel()
        eventually(lambda reads=reads: all(read.done() for read in reads))
        target.zero_()
        torch.cuda.synchronize()
        assert not target.any()

    with polyrail.expose(target, context=other.context) as region:
        other.begin(f"remote = endpoint.import_region(peer, {region.key!r})")
        other.begin("writes = [endpoint.write(memory, remote, notify=1) for _ in range(200)]")
        other.endpoint.notifications.wait(PATIENCE)
    target.zero_()
    eventually(lambda: other.value_of("all(write.done() for write in writes)"))
    other.endpoint.notifications.poll()
    assert not target.any()


@pytest.mark.parametrize("verb", ["read", "write"])
def test_a_peer_that_is_killed_under_our_copies_spares_our_context(gpu, newcomer, verb):
    ours, remote = gpu.contents(GIB, 1), newcomer.expose("contents(GIB, 1)")
    start = getattr(newcomer.endpoint, verb)
    start(ours, remote).wait(PATIENCE)
    transfers = [start(ours, remote) for _ in range(1000)]
    transfers[1].wait(PATIENCE)
    newcomer.kill()
    eventually(lambda: all(transfer.done() for transfer in transfers))
    assert {transfer.status for transfer in transfers} <= {"ok", "peer_dead"}
    assert gpu.holds(ours, 1)


def test_a_graph_is_captured_while_a_peer_first_uses_our_memory(gpu, torch, newcomer):
    cache, total = gpu.contents(4 * MIB, 1), gpu.blank(4 * MIB)
    graph = torch.cuda.CUDAGraph()
    with polyrail.expose(cache, context=newcomer.context) as region:
        newcomer.begin(f"remote = endpoint.import_region(peer, {region.key!r})")
        with torch.cuda.graph(graph):
            total.copy_(cache)
            for buffer in ("blank(4 * MIB)", "bytearray(4 * MIB)"):
                pages = "list(range(99)), remote, list(range(0, 198, 2)), 1000"
                assert newcomer.value_of(f"endpoint.read_pages({buffer}, {pages}).wait()") == 99_000
            total += cache
    graph.replay()
    assert torch.equal(total, 2 * cache)


def test_another_thread_transfers_while_a_graph_is_captured(gpu, torch, newcomer):
    source, total, ended = gpu.contents(4 * MIB, 1), gpu.blank(8), []
    remote, graph = newcomer.expose("blank(4 * MIB)"), torch.cuda.CUDAGraph()
    polyrail.expose(
        total, context=newcomer.context
    ).revoke()  # the first may set the context's flag

    def transfer():
        with polyrail.expose(source, context=newcomer.context):
            ended.append(newcomer.endpoint.write(source, remote).wait(PATIENCE))

    with torch.cuda.graph(graph):
        total += 1
        thread = threading.Thread(target=transfer)
        thread.start()
        thread.join()
    graph.replay()
    assert (ended, total.tolist()) == ([4 * MIB], [1] * 8)
    assert newcomer.value_of("holds(memory, 1)")


def test_a_stream_that_is_capturing_is_refused_and_keeps_its_graph(gpu, torch, other):
    total, remote, graph = gpu.blank(8), other.expose("blank(8)"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += 1
        with pytest.raises(polyrail.Error, match="capturing"):
            other.endpoint.write(total, remote).wait(PATIENCE)
        with pytest.raises(polyrail.Error, match="capturing"):
            polyrail.expose(total, context=other.context)
    graph.replay()
    assert total.tolist() == [1] * 8


def test_the_applications_copies_stay_asynchronous(gpu, torch, other):
    cache, copy, pinned = gpu.blank(MIB), gpu.blank(MIB), torch.zeros(MIB).byte().pin_memory()
    with polyrail.expose(cache, context=other.context):
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                gpu.compute_for(0.5)
                copy.copy_(cache)
                cache.copy_(pinned, non_blocking=True)
                cache.zero_()
            assert not stream.query()
            stream.synchronize()


# Each has a process of its own, since JAX's threads would invalidate the other tests' captures.
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_arrays_of_other_libraries(gpu, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    source = f"""
        import {library}{".numpy" if library == "jax" else ""} as arrays, numpy, polyrail
        near, far = polyrail.Endpoint(), polyrail.Endpoint()
        target = numpy.zeros(1 << 20, "int32")
        region = polyrail.expose(target)
        remote = near.import_region(near.add_peer(far.address), region.key)
        source = arrays.arange(len(target), dtype="int32") * 3
        assert source.__dlpack_device__()[0] == 2, "it is not on the GPU"
        near.write(source, remote).wait()
        assert (target == numpy.arange(len(target)) * 3).all()
    """
    run_script(source, env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def test_a_program_forks_and_then_exits_with_transfers_under_way(gpu):
    source = """
        import polyrail, torch
        near, far = polyrail.Endpoint(), polyrail.Endpoint()
        source, target = torch.ones(2, 1 << 26, device="cuda")
        region = polyrail.expose(target)
        remote = near.import_region(near.add_peer(far.address), region.key)
        near.write(source, remote).wait()
        assert len(list(torch.utils.data.DataLoader(range(4), num_workers=2))) == 4
        writes = [near.write(source, remote) for _ in range(100)]
    """
    assert "polyrail" not in run_script(source)[1]
