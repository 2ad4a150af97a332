"""Arrays in the memory of the stand-in CUDA driver, which faults if the host touches it."""

import ctypes
import functools
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

NON_BLOCKING = 1
DL_CUDA = 2


@functools.cache
def driver():
    """bellpull finds the library that is loaded, by its name."""
    library = ctypes.CDLL(os.path.join(os.environ["BELLPULL_TEST_CUDA"], "libcuda.so"))
    context = c_void_p()
    assert library.cuInit(0) == 0
    assert library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert library.cuCtxPushCurrent_v2(context) == 0
    return library


def call(name, *arguments):
    assert getattr(driver(), name)(*arguments) == 0, name


def new_stream():
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream.value


class GpuArray:
    def __init__(self, data):
        self.length, self.pointer = len(data), c_uint64()
        call("cuMemAlloc_v2", byref(self.pointer), c_size_t(self.length))
        call("cuMemcpy", self.pointer, data, c_size_t(self.length))
        call("cuStreamSynchronize", None)

    def fill_later(self, byte, stream):
        """The stand-in does this only when something waits for the stream."""
        call("cuMemsetD8Async", self.pointer, byte, c_size_t(self.length), c_void_p(stream))

    def tobytes(self):
        room = ctypes.create_string_buffer(self.length)
        call("cuMemcpy", room, self.pointer, c_size_t(self.length))
        return room.raw


class Interface(GpuArray):
    def __init__(self, data, /, **fields):
        super().__init__(data)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (self.length // 4, 2),
            "typestr": "<f2",
            "data": (self.pointer.value, False),
        } | fields


class Tensor(GpuArray):
    """NumPy lays the tensor out, over an address that it never reads. Only the device is changed."""

    def __dlpack_device__(self):
        return DL_CUDA, 0

    def __dlpack__(self, *, stream, max_version, copy):
        self.stream = stream
        bytes_there = (ctypes.c_char * self.length).from_address(self.pointer.value)
        capsule = np.frombuffer(bytes_there, "f2").__dlpack__(max_version=max_version)
        pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype, pointer_of.argtypes = c_void_p, [ctypes.py_object, ctypes.c_char_p]
        # After the version, the context, the deleter, the flags and the data.
        ctypes.c_int32.from_address(pointer_of(capsule, b"dltensor_versioned") + 40).value = DL_CUDA
        return capsule
