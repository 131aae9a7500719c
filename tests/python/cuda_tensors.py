"""A tensor library on the CUDA driver's API, as small as the tests of GPU memory allow."""

import contextlib
import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p

CUDA = 2
NON_BLOCKING = 1
LEGACY_STREAM = 1
GLOBAL_CAPTURE = 0
EXCHANGE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name

driver = ctypes.CDLL("libcuda.so.1")
libc = ctypes.CDLL(None)
make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def made(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value


def use_gpu(gpu):
    call("cuInit", 0)
    call("cuCtxSetCurrent", c_void_p(made("cuDevicePrimaryCtxRetain", gpu)))


class Stream:
    current = None

    def __init__(self):
        self.cuda_stream = made("cuStreamCreate", NON_BLOCKING)

    @contextlib.contextmanager
    def held_up(self):
        semaphore = ctypes.create_string_buffer(32)
        libc.sem_init(semaphore, 0, 0)
        call("cuLaunchHostFunc", c_void_p(self.cuda_stream), libc.sem_wait, semaphore)
        try:
            yield
        finally:
            libc.sem_post(semaphore)
            call("cuStreamSynchronize", c_void_p(self.cuda_stream))

    @contextlib.contextmanager
    def capturing(self):
        call("cuStreamBeginCapture_v2", c_void_p(self.cuda_stream), GLOBAL_CAPTURE)
        yield
        call("cuStreamEndCapture", c_void_p(self.cuda_stream), byref(c_void_p()))


class DefaultStream(Stream):
    """That of whichever GPU is current."""

    def __init__(self):
        self.cuda_stream = LEGACY_STREAM


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, flattened."""

    _fields_ = (
        ("version", c_int32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )


class Tensor:
    """32-bit integers on a GPU, with __dlpack__() alone."""

    def __init__(self, contents, gpu=0):
        use_gpu(gpu)
        self.nbytes = len(contents)
        self.address = made("cuMemAlloc_v2", c_size_t(self.nbytes))
        call("cuMemcpy", c_void_p(self.address), contents, c_size_t(self.nbytes))
        call("cuCtxSynchronize")
        use_gpu(0)
        self.managed = Managed(version=(1, 1), data=self.address, device=(CUDA, gpu), ndim=1)
        self.managed.dtype = (0, 32, 1, 0)
        self.managed.shape = ctypes.pointer(c_int64(self.nbytes // 4))

    def __bytes__(self):
        contents = ctypes.create_string_buffer(self.nbytes)
        call("cuMemcpy", contents, c_void_p(self.address), c_size_t(self.nbytes))
        return contents.raw

    def __dlpack_device__(self):
        return tuple(self.managed.device)

    def __dlpack__(self, *, stream, max_version, copy):
        assert (stream, max_version[0], copy) == (LEGACY_STREAM, 1, False)
        if Stream.current is not None:
            event = c_void_p(made("cuEventCreate", 0))
            call("cuEventRecord", event, c_void_p(Stream.current.cuda_stream))
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return make_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)


@CFUNCTYPE(c_int32, ctypes.py_object, POINTER(c_void_p))
def export_tensor(tensor, out):
    out[0] = ctypes.addressof(tensor.managed)
    return 0


@CFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def current_stream(device_type, gpu, out):
    out[0] = Stream.current and Stream.current.cuda_stream
    return 0


exchange = (c_void_p * 7)(1 | 3 << 32)  # version 1.3
exchange[3] = ctypes.cast(export_tensor, c_void_p)
exchange[6] = ctypes.cast(current_stream, c_void_p)


class FastTensor(Tensor):
    """The same with DLPack's table of C functions, as PyTorch has it."""

    __dlpack__ = None
    __dlpack_c_exchange_api__ = make_capsule(exchange, EXCHANGE_NAME, None)
