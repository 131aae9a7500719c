"""What keeps PyTorch from moving memory that is in use. storage.h is the other half.

The extension imports this module when it meets its first tensor. A flag in a held storage makes
PyTorch refuse to resize it. The methods that ignore that flag are wrapped here, and do as they
always did for a storage that is not in use.
"""

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from . import _core

_WORD = 8
_MOST_WORDS = 32
_IN_USE = (
    "polyrail is using the tensor's memory, so it cannot move. Do this before expose(), or after "
    "its regions are revoked and its transfers are done"
)
# Every other dispatch key makes PyTorch compute a tensor's values, instead of just loading them.
_PLAIN_KEY = re.compile(r"CPU|CUDA|Named|ADInplaceOrView|Auto(grad|cast)(CPU|CUDA)")
_LAZY_KEYS = {
    "Conjugate": "is a conjugate view, so its bytes are not its values. Use resolve_conj()",
    "Negative": "is a negated view, so its bytes are not its values. Use resolve_neg()",
    "Python": "is a subclass that computes its own values. Pass the plain tensor inside it",
}


class _Offsets(NamedTuple):
    data: int
    context: int
    size: int
    resizable: int
    keys: int
    storage: int


def _find(fields: int, value: int, start: int = 0) -> int:
    for offset in range(start, _MOST_WORDS * _WORD, _WORD):
        if ctypes.c_uint64.from_address(fields + offset).value == value:
            return offset
    raise LookupError


def _find_resizable(storage: Any, start: int) -> int:
    for offset in range(start, start + _WORD):
        flag = ctypes.c_uint8.from_address(storage._cdata + offset)
        if flag.value == 1:
            flag.value = 0
            found = not storage.resizable()
            flag.value = 1
            if found:
                return offset
    raise LookupError


def _find_offsets() -> _Offsets | None:
    """Experiments on a tensor of our own. Returns None if PyTorch's objects have changed shape."""
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            tensor = torch.empty(0x1235, dtype=torch.uint8, device="cpu")
            storage = torch.UntypedStorage(tensor.numel(), device="cpu")
        data = _find(storage._cdata, storage.data_ptr())
        context = _find(storage._cdata, storage.data_ptr(), data + _WORD)
        size = _find(storage._cdata, storage.nbytes(), context + _WORD)
        keys = _find(tensor._cdata, torch._C._dispatch_keys(tensor).raw_repr())
        held = _find(tensor._cdata, tensor.untyped_storage()._cdata)
        return _Offsets(data, context, size, _find_resizable(storage, size + _WORD), keys, held)
    except (AttributeError, LookupError):
        return None


def require_plain(tensor: Any, name: str) -> None:
    keys = re.findall(r"\w+", str(torch._C._dispatch_keys(tensor)))[1:]
    if lazy := [key for key in keys if not _PLAIN_KEY.fullmatch(key)]:
        unknown = f"has no memory that holds its values, being a {lazy[0]} tensor"
        why = next((_LAZY_KEYS[key] for key in lazy if key in _LAZY_KEYS), unknown)
        raise ValueError(f"{name} {why}")


@contextlib.contextmanager
def _moving(storage: Any) -> Iterator[None]:
    """PyTorch copies without the GIL, so other threads must not begin to use the storage."""
    if not _core._begin_move(storage):
        raise RuntimeError(_IN_USE)
    try:
        yield
    finally:
        _core._end_move(storage)


def _is_shared_by_descriptor(storage: Any) -> bool:
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return False
    return True


def _share_by_descriptor(method: Callable[..., Any], storage: Any) -> Any:
    with contextlib.nullcontext() if _is_shared_by_descriptor(storage) else _moving(storage):
        return method(storage)


def _share_by_name(method: Callable[..., Any], storage: Any) -> Any:
    stays = storage.is_shared() and not _is_shared_by_descriptor(storage)
    with contextlib.nullcontext() if stays else _moving(storage):
        return method(storage)


def _share_on_gpu(method: Callable[..., Any], storage: Any, *arguments: Any, **named: Any) -> Any:
    """The memory stays where it is, but PyTorch hands it to a new owner."""
    _core._return_allocation(storage)
    return method(storage, *arguments, **named)


def _swap(method: Callable[..., Any], storage: Any, other: Any) -> Any:
    if not isinstance(other, torch.UntypedStorage):
        return method(storage, other)
    with _moving(storage), _moving(other):
        return method(storage, other)


def _resize(method: Callable[..., Any], tensor: Any, *arguments: Any, **named: Any) -> Any:
    """PyTorch sets the new shape before it finds that the storage cannot grow, and leaves it so."""
    held = False
    # Not every kind of tensor has a storage, and a subclass need not hear of this question.
    with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
        held = _core._is_in_use(tensor.untyped_storage())
    if not held:
        return method(tensor, *arguments, **named)
    layout = tensor.size(), tensor.stride(), tensor.storage_offset()
    try:
        return method(tensor, *arguments, **named)
    except RuntimeError as error:
        if tensor.size() == layout[0]:
            raise
        tensor.as_strided_(*layout)
        raise RuntimeError(_IN_USE) from error


def _to_numpy(method: Callable[..., Any], tensor: Any, *arguments: Any, **named: Any) -> Any:
    """PyTorch protects the array with the very flag that a hold sets, so the hold must be told."""
    array = method(tensor, *arguments, **named)
    if isinstance(base := getattr(array, "base", None), torch.Tensor):
        with torch._C.DisableTorchFunction():
            _core._fix_size(base.untyped_storage())
    return array


def _wrap(owner: type, name: str, guard: Callable[..., Any]) -> None:
    if (method := getattr(owner, name, None)) is None:
        return

    @functools.wraps(method)
    def guarded(*arguments: Any, **named: Any) -> Any:
        return guard(method, *arguments, **named)

    setattr(owner, name, guarded)


OFFSETS = _find_offsets()

_wrap(torch.UntypedStorage, "_share_fd_cpu_", _share_by_descriptor)
_wrap(torch.UntypedStorage, "_share_filename_cpu_", _share_by_name)
_wrap(torch.UntypedStorage, "_share_cuda_", _share_on_gpu)
_wrap(torch.UntypedStorage, "_swap_data_ptr_", _swap)
_wrap(torch.Tensor, "resize_", _resize)
_wrap(torch.Tensor, "resize_as_", _resize)
_wrap(torch.Tensor, "numpy", _to_numpy)
os.register_at_fork(after_in_child=_core._restore_storages)
