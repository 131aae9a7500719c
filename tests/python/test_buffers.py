"""What goes in without a copy, and what is refused."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import polyrail
import pytest
from support import LARGE, PATIENCE, noise


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class OldDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


FORMS = {
    "numpy": lambda a: a.view(np.float32).reshape(4, -1),
    "dates, which have no format": lambda a: a.view("datetime64[s]"),
    "a field with O in its name": lambda a: a.view([("O", "i8")]),
    "memoryview": memoryview,
    "ctypes": lambda a: (ctypes.c_char * a.size).from_buffer(a),
    "dlpack": lambda a: OnlyDLPack(a.view(np.int16).reshape(2, 1, -1)),
    "old dlpack": OldDLPack,
    "pointer": lambda a: polyrail.Pointer(a.ctypes.data, a.nbytes),
    "list": lambda a: [a[:5], a[5:5], memoryview(a[5:])],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_used_in_place(pair, form):
    source, target = np.zeros(LARGE, np.uint8), np.zeros(LARGE, np.uint8)
    sent = pair.near.send(pair.to_far, form(source))
    source[:] = noise(LARGE)  # a copy would have been made by now
    assert pair.far.receive(pair.to_near, form(target)).wait(PATIENCE) == LARGE
    sent.wait(PATIENCE)
    assert np.array_equal(target, noise(LARGE))


def test_the_standard_librarys_buffers(pair):
    with mmap.mmap(-1, 8) as target:
        assert pair.carry([b"poly", array.array("b", b"ra"), bytearray(b"il")], target) == 8
        assert target[:] == b"polyrail"


@pytest.mark.parametrize("empty", [b"", [], np.zeros((3, 0)).T, polyrail.Pointer(0, 0)])
def test_an_empty_message(pair, empty):
    assert pair.carry(empty, bytearray(4)) == 0


@pytest.mark.parametrize(
    "dtype",
    ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn_x2", "complex64"],
)
def test_torch_tensors_of_each_type(pair, torch, dtype):
    source = torch.from_numpy(noise(4, 64)).view(getattr(torch, dtype))
    target = torch.zeros(4, 64, dtype=torch.uint8)
    assert pair.carry(source[1:3], target.view(source.dtype)[2:]) == 128
    assert np.array_equal(target[2:], noise(4, 64)[1:3])
    assert not target[:2].any()


def test_torch_parameters_scalars_and_plain_dlpack(pair, torch):
    weights, scalar, plain = torch.nn.Parameter(torch.zeros(2)), torch.tensor(0.0), torch.zeros(1)
    pair.carry(torch.arange(1.0, 5.0), [weights, scalar, OnlyDLPack(plain)])
    assert (weights.tolist(), scalar.item(), plain.item()) == ([1, 2], 3, 4)


def test_allocated_memory_is_viewed_by_numpy_and_torch_and_outlives_its_handle(torch):
    memory = polyrail.allocate(4096)
    assert len(memory) == 4096
    as_numpy = np.frombuffer(memory, np.uint16)
    as_torch = torch.frombuffer(memory, dtype=torch.bfloat16)
    alive = weakref.ref(memory)
    del memory
    assert not as_numpy.any()
    as_torch[3] = 1.0
    assert as_numpy[3] == 0x3F80
    del as_numpy
    assert alive() is not None
    del as_torch
    assert alive() is None


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("buffer", "error", "words"),
    [
        (np.zeros(8)[::2], ValueError, "contiguous"),
        (np.zeros(8)[::-1], ValueError, "contiguous"),
        (np.zeros((2, 3)).T, ValueError, "contiguous"),
        (OnlyDLPack(np.zeros((2, 3)).T), ValueError, "contiguous"),
        ([np.zeros(2), np.zeros(8)[::2]], ValueError, "contiguous"),
        (b"fixed", ValueError, "read-only"),
        (read_only(np.zeros(2)), ValueError, "read-only"),
        (OnlyDLPack(read_only(np.zeros(2))), ValueError, "read-only"),
        (np.array([None]), TypeError, "Python objects"),
        (np.zeros(1, [("a", "O"), ("b", "M8[s]")]), TypeError, "Python objects"),
        (np.array(["text"], "T"), TypeError, "Python objects"),
        ("text", TypeError, "not str"),
        (4096, TypeError, "not int"),
        ([[bytearray(1)]], TypeError, "not list"),
        ([bytearray(1)] * 1025, ValueError, "1,024"),
    ],
)
def test_a_buffer_that_cannot_be_filled_is_refused(pair, buffer, error, words):
    with pytest.raises(error, match=words):
        pair.near.receive(None, buffer)
    with pytest.raises(error, match=words):
        polyrail.expose(buffer, "w", context=pair.context)


def test_torch_tensors_whose_bytes_are_not_their_values_are_refused(pair, torch):
    class Computed(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *arguments: NotImplemented)

    beyond = torch.zeros(8)[4:]
    beyond.untyped_storage().resize_(16)
    freed = torch.zeros(8)
    tail = freed[4:]
    freed.untyped_storage().resize_(0)
    for tensor, words in [
        (torch.zeros(2, 3).T, "contiguous"),
        (torch.zeros(1).expand(4), "contiguous"),
        (torch.zeros(2, dtype=torch.complex64).conj(), "conjugate"),
        (torch.ones(1, dtype=torch.complex64).conj().imag, "negated"),
        (torch._neg_view(torch.ones(2)), "negated"),
        (torch._efficientzerotensor(2), "no memory"),
        (torch._to_functional_tensor(torch.ones(2)), "no memory"),
        (torch._C._functorch._add_batch_dim(torch.ones(2, 2), 0, 1), "no memory"),
        (torch.zeros(2).to_sparse(), "no memory"),
        (torch.zeros(2).to_mkldnn(), "no memory"),
        (torch.zeros(2, device="meta"), "no memory"),
        (torch.Tensor._make_subclass(Computed, torch.ones(2)), "subclass"),
        (torch.Tensor._make_wrapper_subclass(Computed, (2,)), "subclass"),
        (beyond, "no memory"),
        (freed, "no memory"),
        (tail, "no memory"),
    ]:
        with pytest.raises(ValueError, match=words):
            pair.near.send(pair.to_far, tensor)


@pytest.mark.parametrize(("address", "nbytes"), [(0, 1), (-1, 1), (8, -1), (2**64 - 4, 8)])
def test_an_impossible_pointer_is_refused(address, nbytes):
    with pytest.raises(ValueError):
        polyrail.Pointer(address, nbytes)


def test_an_owner_that_keeps_its_own_pointer_is_collected():
    class Cache:
        pass

    cache = Cache()
    cache.pointer = polyrail.Pointer(4096, 1, owner=cache)
    alive = weakref.ref(cache)
    del cache
    gc.collect()
    assert alive() is None
