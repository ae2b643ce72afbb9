"""Reading longarm:// as an fsspec file system."""

import io
import pickle
import random

import fsspec
import numpy
import pandas
import pytest

import longarm
from longarm._fsspec import LongarmFileSystem

# An installed package is found by its entry point, which check_wheel.py tries.
fsspec.register_implementation("longarm", LongarmFileSystem, clobber=True)


def publish(server, name, data):
    region = longarm.Region.create(len(data), writable=False)
    memoryview(region)[:] = data
    server.publish(name, region)


def test_pandas_and_numpy_load_through_it(server, address, transport):
    frame = pandas.DataFrame({"n": range(100_000), "text": ["a", "b"] * 50_000})
    publish(server, "table/part-0.parquet", frame[:60_000].to_parquet(index=False))
    publish(server, "table/part-1.parquet", frame[60_000:].to_parquet(index=False))
    publish(server, "table.csv", frame[:100].to_csv(index=False).encode())
    url, options = f"longarm://{address}", {"storage_options": {"transport": transport}}
    assert pandas.read_parquet(f"{url}/table/part-0.parquet", **options).equals(frame[:60_000])
    assert pandas.read_parquet(f"{url}/table", **options).equals(frame)
    assert pandas.read_csv(f"{url}/table.csv", **options).equals(frame[:100])

    numbers = numpy.arange(100_000)
    for save, take in [(numpy.save, lambda loaded: loaded), (numpy.savez, lambda loaded: loaded["arr_0"])]:
        save(saved := io.BytesIO(), numbers)
        publish(server, "numbers", saved.getvalue())
        with fsspec.open(f"{url}/numbers", transport=transport) as file:
            assert (take(numpy.load(file)) == numbers).all()


def test_torch_loads_through_it(torch, server, address, transport):
    state = {"weight": torch.arange(100_000).bfloat16()}
    torch.save(state, saved := io.BytesIO())
    publish(server, "state.pt", saved.getvalue())
    with fsspec.open(f"longarm://{address}/state.pt", transport=transport) as file:
        assert torch.equal(torch.load(file)["weight"], state["weight"])


def test_an_open_file_reads_like_any_other_and_keeps_its_version(server, address, transport):
    chance = random.Random(5)
    model = io.BytesIO(chance.randbytes(500_000))
    publish(server, "file", model.getvalue())
    with fsspec.open(f"longarm://{address}/file", transport=transport) as file:
        publish(server, "file", b"newer")
        for _ in range(200):
            if chance.random() < 0.5:
                place = chance.randrange(520_000)
                assert file.seek(place) == model.seek(place)
            size = chance.choice([0, 1, 100, 70_000, 300_000])
            got, expected = bytearray(size), bytearray(size)
            assert (file.readinto(got), got) == (model.readinto(expected), expected)
            size = chance.choice([-1, 0, 10, 100_000])
            assert (file.read(size), file.tell()) == (model.read(size), model.tell())


def test_listings_ranges_and_refusals(server, address):
    for name in ("d/a", "d/sub/b", "d/../../escape", "d//odd"):
        server.publish(name, b"0123456789")
    fs = fsspec.filesystem("longarm")
    assert fs.ls(address, detail=False) == [f"{address}/d"]
    assert fs.find(f"longarm://{address}/d") == [f"{address}/d/a", f"{address}/d/sub/b"]
    assert (fs.du(f"{address}/d"), fs.isdir(f"{address}/d/sub"), fs.exists(f"{address}/d/s")) == (20, True, False)
    assert [fs.cat_file(f"{address}/d/a", *range_) for range_ in [(2, 4), (-3,), (8, 99), (5, 2)]] == [
        b"23",
        b"789",
        b"89",
        b"",
    ]
    for missing in (fs.open, fs.ls, fs.info):
        with pytest.raises(FileNotFoundError):
            missing(f"{address}/missing")
    for change in (lambda path: fs.open(path, "wb"), fs.rm, fs.touch, lambda path: fs.pipe(path, b"")):
        with pytest.raises(FileNotFoundError, match="bucket"):
            change(f"{address}/d/a")


def test_a_server_that_is_down_is_not_a_missing_file(server, address):
    server.stop()
    with pytest.raises(ConnectionError):
        fsspec.filesystem("longarm", wait_for_server=False).exists(f"{address}/file")


def test_services_are_addresses_and_pickles_have_no_token(tmp_path, monkeypatch):
    with longarm.Server(listen="127.0.0.1:0", name="origin", token="very-secret") as server:
        server.publish("file", b"contents")
        with fsspec.open("longarm://@origin/file", token="very-secret", skip_instance_cache=True) as file:
            file.seek(3)
            pickled = pickle.dumps(file)
        assert b"very-secret" not in pickled
        (tmp_path / "token").write_text("very-secret")
        monkeypatch.setenv("LONGARM_TOKEN_FILE", str(tmp_path / "token"))
        assert pickle.loads(pickled).read() == b"tents"


def test_a_recursive_get_keeps_to_one_version(server, address, tmp_path):
    server.publish_folder("m", {"a": b"old", "b": b"old"})

    class PublishesMeanwhile(fsspec.Callback):
        def relative_update(self, inc=1):
            if (tmp_path / "m/a").exists():
                server.publish_folder("m", {"a": b"new", "b": b"new"})

    fs = fsspec.filesystem("longarm")
    fs.get(f"{address}/m", str(tmp_path), recursive=True, callback=PublishesMeanwhile())
    assert [path.read_bytes() for path in (tmp_path / "m").iterdir()] == [b"old", b"old"]
    assert fs.cat_ranges([f"{address}/m/a", f"{address}/m/b"], 0, 2) == [b"ne", b"ne"]


@pytest.mark.parametrize("cache", ["filecache", "blockcache"])
def test_a_cache_that_checks_notices_new_contents_of_the_same_size(server, address, tmp_path, cache):
    fs = fsspec.filesystem(cache, target_protocol="longarm", cache_storage=str(tmp_path), check_files=True)
    memory = memoryview(server.publish("writable", longarm.Region.create(3)))
    for contents in (b"old", b"new"):
        publish(server, "fixed", contents)
        memory[:] = contents
        for name in ("fixed", "writable"):
            with fs.open(f"{address}/{name}") as file:
                assert file.read() == contents


@pytest.mark.parametrize("check_files", [False, True])
def test_cached_blocks_are_never_mixed_with_those_of_another_version(server, address, tmp_path, check_files):
    options = {"target_protocol": "longarm", "cache_storage": str(tmp_path), "check_files": check_files}
    fs = fsspec.filesystem("blockcache", **options)

    def byte_at(offset):
        with fs.open(f"{address}/file", block_size=4096) as file:
            file.seek(offset)
            return file.read(1)

    publish(server, "file", b"o" * 100_000)
    assert byte_at(0) == b"o"
    publish(server, "file", b"n" * 100_000)
    assert byte_at(50_000) == byte_at(0) == b"n"


def test_duckdb_reads_parquet(server, address):
    import duckdb

    publish(server, "data/a.parquet", pandas.DataFrame({"x": [1, 2, 3]}).to_parquet())
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register_filesystem(fsspec.filesystem("longarm"))
        assert database.sql(f"select sum(x) from 'longarm://{address}/data/*.parquet'").fetchall() == [(6,)]


def test_no_form_of_a_file_system_shows_its_token():
    fs = fsspec.filesystem("longarm", token="very-secret")
    assert "very-secret" not in fs.to_json() + repr(fs) + repr(fs.storage_options) + repr(pickle.dumps(fs))


def test_ipv6_addresses():
    try:
        server = longarm.Server(listen="[::1]:0")
        server.start()
    except longarm.Error as error:
        pytest.skip(f"this host has no IPv6 on loopback: {error}")
    with server:
        publish(server, "folder/a", b"abc")
        fs, (address,) = fsspec.filesystem("longarm"), server.addresses
        (found,) = fs.glob(f"{address}/folder/*")
        assert fs.cat(f"{address}/folder/a") == fs.cat(found) == b"abc"
        with fsspec.open(fs.unstrip_protocol(found)) as file:
            assert file.read() == b"abc"
