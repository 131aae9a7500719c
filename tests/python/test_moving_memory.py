"""Memory that is in use cannot be moved or unmapped, and afterwards it can again."""

import contextlib
import mmap
import os
from multiprocessing.reduction import ForkingPickler

import numpy as np
import polyrail
import pytest
from support import PATIENCE

COUNT = 1024


def pickle_for_another_process(tensor):
    ForkingPickler.loads(ForkingPickler.dumps(tensor))


def swap(tensor, as_first):
    storages = [tensor.untyped_storage(), tensor.clone().untyped_storage()]
    storages[not as_first]._swap_data_ptr_(storages[as_first])


MOVES = {
    "resize_": lambda tensor: tensor.resize_(2 * COUNT),
    "resize_as_": lambda tensor: tensor.resize_as_(tensor.new_empty(2 * COUNT)),
    "resize_ of a view": lambda tensor: tensor[:4].resize_(2 * COUNT),
    "freeing the storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "a queue": pickle_for_another_process,
    "a lazy clone": lambda tensor: tensor._lazy_clone(),
    "a swap": lambda tensor: swap(tensor, True),
    "a swap the other way": lambda tensor: swap(tensor, False),
}


@contextlib.contextmanager
def filled_afterwards(pair, use, buffer, contents):
    """The buffer is in use throughout the block."""
    if use == "region":
        with pair.remote(buffer) as remote:
            yield
            pair.near.write(contents, remote).wait(PATIENCE)
    else:
        received = pair.far.receive(None, buffer)
        yield
        pair.near.send(pair.to_far, contents)
        received.wait(PATIENCE)


@pytest.mark.parametrize("use", ["region", "receive"])
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_tensor_cannot_move_while_it_is_in_use(pair, torch, use, move):
    tensor = torch.zeros(COUNT)
    with filled_afterwards(pair, use, tensor, torch.ones(COUNT)), pytest.raises(RuntimeError):
        move(tensor)
    assert tensor.tolist() == [1] * COUNT
    move(tensor)


def test_a_storage_stays_until_its_last_user_has_gone(pair, torch):
    tensor = torch.zeros(COUNT)
    regions = [polyrail.expose(half, context=pair.context) for half in tensor.chunk(2)]
    regions.pop(0)
    assert not tensor.untyped_storage().resizable()
    regions.clear()
    assert tensor.untyped_storage().resizable()


def test_a_storage_that_could_not_be_resized_stays_so(pair, torch):
    tensor = torch.from_numpy(np.zeros(COUNT))
    polyrail.expose(tensor, context=pair.context).revoke()
    assert not tensor.untyped_storage().resizable()


@pytest.mark.parametrize("view", [lambda tensor: tensor[1:].numpy(), np.asarray])
def test_a_storage_that_an_array_came_to_view_meanwhile_cannot_be_resized(pair, torch, view):
    tensor = torch.zeros(COUNT)
    with pair.remote(tensor):
        view(tensor)
    assert not tensor.untyped_storage().resizable()


def test_the_memory_under_an_array_or_a_pointer_stays_too(pair, torch):
    tensor = torch.zeros(COUNT)
    for buffer in [tensor.numpy()[1:], polyrail.Pointer(tensor.data_ptr(), 4, owner=tensor)]:
        with pair.remote(buffer), pytest.raises(RuntimeError, match="polyrail is using"):
            tensor.share_memory_()


def test_a_tensor_in_shared_memory_can_be_shared_while_it_is_in_use(pair, torch):
    tensor = torch.zeros(COUNT).share_memory_()
    with filled_afterwards(pair, "region", tensor, torch.ones(COUNT)):
        pickle_for_another_process(tensor)
        with pytest.raises(RuntimeError, match="polyrail is using"):
            tensor.untyped_storage()._share_filename_cpu_()
    assert tensor.is_shared() and tensor.all()


def test_a_tensor_that_another_thread_is_moving_is_refused(pair, torch):
    tensor = torch.zeros(COUNT)
    polyrail.expose(tensor, context=pair.context).revoke()
    moving = polyrail._torch._moving(tensor.untyped_storage())
    with moving, pytest.raises(ValueError, match="another thread"):
        polyrail.expose(tensor, context=pair.context)
    polyrail.expose(tensor, context=pair.context).revoke()


def test_a_lazy_clone_gets_memory_of_its_own(pair, torch):
    original = torch.zeros(COUNT)
    clone = original._lazy_clone()
    with filled_afterwards(pair, "region", clone, torch.ones(COUNT)):
        clone.add_(5)
    assert clone.tolist() == [1] * COUNT and not original.any()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_may_move_what_its_parent_uses(pair, torch):
    tensor = torch.zeros(COUNT)
    with pair.remote(tensor):
        if (child := os.fork()) == 0:
            os._exit(0 if tensor.untyped_storage().resizable() else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert not tensor.untyped_storage().resizable()


@pytest.mark.parametrize("use", ["region", "receive"])
@pytest.mark.parametrize("form", [lambda a: a, lambda a: a[:], lambda a: memoryview(a[:])])
def test_an_array_cannot_be_resized_while_it_is_in_use(pair, use, form):
    array = np.zeros(COUNT)
    with filled_afterwards(pair, use, form(array), np.ones(COUNT)), pytest.raises(ValueError):
        array.resize(100 * COUNT, refcheck=False)
    assert array.tolist() == [1] * COUNT
    array.resize(100 * COUNT, refcheck=False)


@pytest.mark.parametrize("use", ["region", "receive"])
def test_a_mapping_under_an_array_cannot_be_closed_while_it_is_in_use(pair, use):
    with mmap.mmap(-1, 4) as mapping:
        array = np.ndarray(4, np.uint8, buffer=mapping)
        with filled_afterwards(pair, use, array, b"data"), pytest.raises(BufferError):
            mapping.close()
        assert mapping[:] == b"data"
