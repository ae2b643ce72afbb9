"""What can be a source, a destination or a region, and that it is kept alive."""

import array
import ctypes
import gc
import mmap
import weakref

import ml_dtypes
import numpy
import pytest

import longarm

DATA = bytes(range(48))


class OnlyDLPack:
    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __dlpack__(self, **options):
        return self.wrapped.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.wrapped.__dlpack__()


def test_any_buffer_or_dlpack_goes_in_and_out(remote, memory):
    arrays = [
        bytearray(48),
        mmap.mmap(-1, 48),
        array.array("d", [0] * 6),
        (ctypes.c_int16 * 24)(),
        memoryview(bytearray(50))[2:],
        numpy.zeros((2, 3), ">f8"),
        numpy.zeros(6, "datetime64[s]"),
        numpy.zeros(24, ml_dtypes.bfloat16),
        numpy.zeros(4, [("Offset", "i4"), ("O", "f8")]),
        OnlyDLPack(numpy.zeros((3, 4), numpy.float32)),
        OldDLPack(numpy.zeros(48, bool)),
        longarm.Client().allocate(100).slice(2, 48),
    ]
    memory[:48] = DATA
    for index, item in enumerate(arrays, start=1):
        remote.read_into(0, item)
        remote.async_write(100 * index, item).wait()
        assert memory[100 * index :][:49] == DATA + b"\0", item


def test_tensors_of_every_kind_go_in_and_out(torch, remote, memory):
    memory[:48] = DATA
    types = [torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.int64, torch.uint8]
    tensors = [torch.empty(48 // dtype.itemsize, dtype=dtype) for dtype in types]
    for tensor in [*tensors, torch.nn.Parameter(torch.zeros(3, 4)), torch.zeros(5, 12)[2]]:
        remote.read_into(0, tensor)
        assert tensor.detach().reshape(-1).view(torch.uint8).tolist() == list(DATA)
        memory[100:148] = bytes(48)
        remote.async_write(100, tensor).wait()
        assert memory[100:148] == DATA
    remote.read_into(0, torch.empty(0, 3))
    scalar = torch.tensor(0, dtype=torch.int16)
    remote.read_into(1, scalar)
    assert scalar == 0x0201


def test_a_source_that_is_not_contiguous_is_sent_in_c_order(remote):
    matrix = numpy.arange(12, dtype=numpy.uint8).reshape(3, 4)
    for source, expected in [(matrix.T, matrix.T.tobytes()), (memoryview(DATA)[::-2], DATA[::-2])]:
        remote.write(0, source)
        assert remote.read(0, len(expected)) == expected


def read_only(made):
    made.flags.writeable = False
    return made


@pytest.mark.parametrize(
    ("into", "why"),
    [
        (b"12345678", r"\(bytes\) is read-only"),
        (read_only(numpy.zeros(8)), "read-only"),
        (read_only(numpy.zeros(8, "datetime64[s]")), "read-only"),
        (OnlyDLPack(read_only(numpy.zeros(8))), "read-only"),
        (mmap.mmap(-1, 8, access=mmap.ACCESS_READ), "read-only"),
        (numpy.zeros((4, 4)).T, "not C-contiguous"),
        (memoryview(bytearray(8))[::2], "not C-contiguous"),
        (OnlyDLPack(numpy.zeros(8)[::-1]), "not C-contiguous"),
        (numpy.array([None, "text"]), "Python objects"),
        (numpy.zeros(2, [("a", "i8"), ("b", "O")]), "Python objects"),
        (numpy.array(["text"], numpy.dtypes.StringDType()), "Python objects"),
        ((ctypes.py_object * 2)(), "Python objects"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_destination_that_cannot_be_filled_is_refused_by_name(server, remote, into, why):
    with pytest.raises(longarm.Error, match=why):
        remote.read_into(0, into)
    with pytest.raises(ValueError, match=why):
        server.publish("bad", into, writable=True)


def test_tensors_that_cannot_be_filled_are_refused_by_name(torch, remote):
    freed = torch.zeros(1000)
    freed.untyped_storage().resize_(0)
    complex_ = torch.tensor([1 + 2j])
    for tensor, why in [
        (torch.zeros(4, 4).T, "not C-contiguous"),
        (torch.zeros(1).expand(100), "not C-contiguous"),
        (complex_.conj(), "conjugated"),
        (torch.zeros(4, device="meta"), "device meta"),
        (torch.zeros(4).to_sparse(), "sparse"),
        (freed, "no memory"),
    ]:
        with pytest.raises(longarm.Error, match=why):
            remote.read_into(0, tensor)
    remote.write(0, complex_.conj())
    assert numpy.frombuffer(remote.read(0, 8), numpy.complex64) == 1 - 2j


def test_a_published_array_is_shared_and_kept_alive_until_no_client_can_reach_it(server, address, wait_until):
    table = numpy.arange(1000)
    alive = weakref.ref(table)
    server.publish("table", table, writable=True)
    with longarm.open(f"{address}/table") as remote:
        remote.write(0, numpy.int64(-1))
        assert table[0] == -1
        table[1] = 77
        server.unpublish("table")
        del table
        gc.collect()
        assert alive() is not None
        assert numpy.frombuffer(remote.read(0, 24), numpy.int64).tolist() == [-1, 77, 2]
    wait_until(lambda: alive() is None)


def test_published_memory_cannot_be_taken_away_until_it_is_revoked(server, address):
    growing, mapped = bytearray(b"abc"), mmap.mmap(-1, 8)
    server.publish_folder("f", {"growing": growing, "mapped": mapped})
    with pytest.raises(PermissionError):
        longarm.open(f"{address}/f/growing").write(0, b"x")
    for change in (growing.clear, mapped.close):
        with pytest.raises(BufferError):
            change()
    server.revoke("f/growing")
    growing.clear()
    server.stop()
    mapped.close()


def test_a_published_tensor_cannot_be_resized_under_its_readers(torch, server, address):
    tensor = torch.full((1000,), 1.5, dtype=torch.bfloat16)
    server.publish("t", tensor)
    with pytest.raises(RuntimeError, match="resiz"):
        tensor.untyped_storage().resize_(0)
    del tensor
    assert longarm.open(f"{address}/t").read() == b"\xc0\x3f" * 1000


def test_memory_in_flight_is_kept_alive_and_then_released(serve):
    served = serve("scratch=1M")
    remote = longarm.open(f"{served.address}/scratch", transport="tcp")
    served.freeze()
    into = numpy.ones(1000)
    alive = weakref.ref(into)
    reading = remote.async_read_into(0, into)
    del into
    assert not reading.wait_for(0.02) and alive() is not None
    served.thaw()
    reading.wait()
    assert alive() is None


def test_regions_and_buffers_are_lent_with_no_copy_and_outlive_their_handles(torch):
    region = longarm.Region.create(16)
    tensor, numbers = torch.from_dlpack(region).view(torch.float32), numpy.frombuffer(region, numpy.float32)
    copied = numpy.from_dlpack(region, copy=True)
    region.__dlpack__()  # A capsule that nobody takes.
    del region
    gc.collect()
    tensor[2] = 2.5
    assert numbers.tolist() == [0, 0, 2.5, 0] and not copied.any()
    with pytest.raises(BufferError, match="read-only"):
        torch.from_dlpack(longarm.Region.wrap(b"constant"))


def test_pinned_memory_is_held_as_long_as_its_buffer(wait_until):
    table = numpy.zeros(5000)
    alive = weakref.ref(table)
    pinned = longarm.Client().pin(table)
    memoryview(pinned)[7] = 0x40
    assert table[0] == 2 and len(pinned) == 40_000
    del table
    assert alive() is not None
    del pinned
    wait_until(lambda: alive() is None)
