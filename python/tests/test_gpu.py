"""GPU memory by DLPack, on the stand-in for the driver. test_cuda.py has what needs a real one."""

import os
import pathlib

import pytest

# A numpy array's capsule, changed to name device memory.
ARRAY = """
import ctypes, sys, numpy, longarm

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == cuda.cuCtxPushCurrent_v2(context) == 0
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

class DeviceArray:
    def __init__(self, size, filling):
        self.size, self.address = size, ctypes.c_uint64()
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size)) == 0
        assert cuda.cuMemsetD8Async(self.address, filling, ctypes.c_size_t(size), None) == 0

    def __dlpack__(self):
        capsule = numpy.empty(self.size, numpy.uint8).__dlpack__()
        tensor = pointer_in(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value = self.address.value
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule

SIZE = 3 << 20
"""


@pytest.fixture
def run_on_stand_in(run_program, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(pathlib.Path(os.environ["LONGARM"]).parents[1] / "stand-in"))
    return lambda text, *arguments: run_program(ARRAY + text, *arguments)


def test_arrays_on_a_gpu_are_either_end_of_transfers_and_calls(run_on_stand_in, remote, server, address, transport):
    remote.write(0, b"abc")
    server.handle("upper", lambda call: bytes(call.input).upper())
    program = """
node = longarm.connect(sys.argv[1], transport=sys.argv[2])
scratch, small = node.open("scratch"), DeviceArray(3, 0)
scratch.read_into(0, small)
client = longarm.Client(transport=sys.argv[2])
array = DeviceArray(1000, 1)
wrapped, pinned = longarm.Region.wrap(array), client.pin(array)
assert cuda.cuMemsetD8Async(array.address, 7, ctypes.c_size_t(1000), None) == 0
scratch.write(100, wrapped.slice(0, 500))
scratch.write(600, pinned.slice(500, 500))
output = DeviceArray(10, 0)
filled = node.call("upper", input=small, output=output).output
assert len(filled) == 3
scratch.async_write_many([(10, filled), (20, b"host")]).wait()
try:
    memoryview(filled)
except BufferError as refusal:
    print(refusal)
"""
    assert "GPU memory" in run_on_stand_in(program, address, transport)
    assert (remote.read(10, 14), remote.read(99, 1002)) == (b"ABC" + bytes(7) + b"host", b"\0" + b"\7" * 1000 + b"\0")


def test_a_region_on_a_gpu_is_reached_from_another_process(run_on_stand_in, transport):
    program = """
import subprocess
if len(sys.argv) == 2:
    with longarm.Server(listen="127.0.0.1:0") as server:
        server.publish("cache", DeviceArray(SIZE, 5), writable=True)
        answer = DeviceArray(9000, 6)
        server.handle("get", lambda call: answer)
        subprocess.run([sys.executable, __file__, sys.argv[1], server.addresses[0]], check=True)
        assert longarm.open(server.addresses[0] + "/cache").read(0, 12) == b"\\5\\11\\11host\\5\\11\\11h\\5"
else:
    node = longarm.connect(sys.argv[2], transport=sys.argv[1])
    cache, mine = node.open("cache"), DeviceArray(4, 0)
    assert cache.info.on_gpu and cache.read() == b"\\5" * SIZE and node.call("get").output == b"\\6" * 9000
    cache.write(1, DeviceArray(2, 9))
    cache.write(3, b"host")
    cache.read_into(0, mine)
    cache.write(7, mine)
    print(cache.transport)
"""
    assert run_on_stand_in(program, transport) == f"{transport}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_ipc_handle(run_on_stand_in):
    program = """
import os, subprocess
if len(sys.argv) == 1:
    with longarm.Server(listen="127.0.0.1:0", allow_anyone=True) as server:
        server.publish("cache", DeviceArray(4, 5))
        subprocess.run([sys.executable, __file__, server.addresses[0]], check=True)
else:
    os.setuid(65534)
    cache = longarm.open(sys.argv[1] + "/cache")
    assert cache.transport == "tcp" and cache.read() == b"\\5" * 4
    print(cache.fallback_reason)
"""
    assert "its own user" in run_on_stand_in(program)
