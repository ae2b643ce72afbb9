"""Writing to buckets through fsspec."""

import contextlib
import errno
import gc
import os

import fsspec
import pandas
import pyarrow.dataset
import pyarrow.parquet
import pytest
from fsspec.tests import abstract

import longarm
from longarm._fsspec import LongarmFileSystem

fsspec.register_implementation("longarm", LongarmFileSystem, clobber=True)


@pytest.fixture
def host(server):
    return longarm.BucketHost(server, "b", 64 << 20)


@pytest.fixture
def root(host, address):
    return f"{address}/b"


@pytest.fixture
def fs():
    yield fsspec.filesystem("longarm")
    LongarmFileSystem.clear_instance_cache()


def tree(fs, root):
    return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in fs.find(root)}


def test_a_file_stays_executable_through_put_and_a_move_to_another_bucket(fs, root, server, address, tmp_path):
    longarm.BucketHost(server, "c", 1 << 20)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/run").touch(0o755)
    (tmp_path / "tools/notes").touch(0o644)
    fs.put(str(tmp_path / "tools"), f"{root}/tools", recursive=True)
    fs.mv(f"{root}/tools", f"{address}/c/tools", recursive=True)
    found = {region.name: region.executable for region in server.status().regions}
    assert found == {"c/tools/run": True, "c/tools/notes": False}


@pytest.fixture(scope="class")
def shared():
    """The suite's tests are many, and each deletes what it has made."""
    with longarm.Server(listen="127.0.0.1:0") as server:
        longarm.BucketHost(server, "b", 1 << 20)
        yield LongarmFileSystem(transport="tcp", skip_instance_cache=True), f"{server.addresses[0]}/b"


class TestConformance(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractPipeTests,
    abstract.AbstractOpenTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, shared):
        return shared[0]

    @pytest.fixture
    def fs_path(self, shared):
        return shared[1]

    @pytest.fixture
    def supports_empty_directories(self):
        return False


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_file_of_unknown_size_is_sent_as_it_is_written(server, address, transport, tmp_path, on_disk):
    host = longarm.BucketHost(server, "b", 256 << 20, dir=tmp_path / "b" if on_disk else None)
    fs, path = LongarmFileSystem(transport=transport, skip_instance_cache=True), f"{address}/b/f"
    pieces = [os.urandom(size) for size in [0, 1, 100, 70_000, 3 << 20] * 4]
    fs.pipe(path, b"old")
    with fs.open(path, "wb") as file:
        assert [file.write(piece) for piece in pieces] == list(map(len, pieces))
        file.flush()
        assert host.status().reserved > file.tell() // 2 > 6 << 20
        assert fs.cat(path) == b"old"
    fs.mv(path, f"{path}2")
    assert tree(fs, f"{address}/b") == {"f2": b"".join(pieces)}


WAYS = {
    "binary": (lambda fs, path: fs.open(path, "wb"), b"data"),
    "text": (lambda fs, path: fs.open(path, "w"), "data"),
    "gzip": (lambda fs, path: fs.open(path, "wb", compression="gzip"), b"data"),
    "gzip text": (lambda fs, path: fs.open(path, "w", compression="gzip"), "data"),
    "fsspec.open": (lambda fs, path: fsspec.open(f"longarm://{path}", "wb"), b"data"),
    "fsspec.open gzip text": (lambda fs, path: fsspec.open(f"longarm://{path}", "w", compression="gzip"), "data"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_half_written_file_is_never_committed(fs, root, host, way, wait_until, recwarn):
    start, data = WAYS[way]
    with pytest.raises(KeyError), start(fs, f"{root}/f") as file:
        file.write(data)
        raise KeyError
    start(fs, f"{root}/f").__enter__().write(data)
    assert "never closed" in str(recwarn.list[-1].message)
    wait_until(lambda: host.status().uploads == 0)
    assert fs.ls(root) == []

    try:
        raise KeyError
    except KeyError:
        with start(fs, f"{root}/f") as file:
            file.write(data)
    with fs.open(f"{root}/f", compression="gzip" if "gzip" in way else None) as file:
        assert file.read() == b"data"


def test_a_file_in_a_cycle_of_garbage_is_not_committed(fs, root):
    with pytest.warns(RuntimeWarning, match="never closed"):
        cycle = [fs.open(f"{root}/f", "w")]
        cycle.append(cycle)
        del cycle
        gc.collect()
    assert not fs.exists(f"{root}/f")


def test_a_transaction_commits_at_its_end_or_drops_everything(fs, root, host, wait_until):
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe(f"{root}/dropped", b"")
        raise KeyError
    with fs.transaction:
        fs.pipe({f"{root}/{n}": b"x" for n in range(70)})  # More than one connection may have open.
        with contextlib.suppress(KeyError), fs.open(f"{root}/failed", "wb"):
            raise KeyError
        assert fs.ls(root) == []
    with pytest.raises(ValueError, match="still open"), fs.transaction:
        fs.open(f"{root}/open", "wb")
    assert tree(fs, root) == {str(n): b"x" for n in range(70)}
    wait_until(lambda: host.status().uploads == 0)


def test_copies_take_no_room_in_their_bucket_and_cross_to_others(fs, root, host, server, address):
    data = os.urandom(1 << 20)
    fs.pipe({f"{root}/d/a": data, f"{root}/d/sub/b": b"b"})
    used, commits = host.status().used, host.status().commits
    fs.mv(f"{root}/d", f"{root}/e", recursive=True)
    assert host.status().commits == commits + 2  # One copy and one removal, however many files there are.
    fs.copy(f"{root}/e/a", f"{root}/a")
    assert host.status().used == used
    longarm.BucketHost(server, "second", 4 << 20)
    server.publish("published", b"p")
    with longarm.Server(listen="127.0.0.1:0") as other:
        longarm.BucketHost(other, "b", 4 << 20)
        fs.copy(f"{root}/e", f"{address}/second", recursive=True)
        fs.copy(f"{address}/published", f"{address}/second/e/")
        fs.mv(f"{address}/second/e", there := f"{other.addresses[0]}/b/f", recursive=True)
        assert tree(fs, there) == {"a": data, "sub/b": b"b", "published": b"p"}
    assert fs.ls(f"{address}/second") == []
    assert tree(fs, root) == {"a": data, "e/a": data, "e/sub/b": b"b"}


def test_a_move_deletes_only_what_it_has_copied_elsewhere(fs, root):
    fs.pipe({f"{root}/d/a": b"a", f"{root}/d/c": b"c", f"{root}/d/sub/b": b"b"})
    fs.mv(f"{root}/d/a", f"longarm://{root}/d/a")
    fs.mv(f"{root}/d/a", f"{root}/d/")
    fs.mv(f"{root}/d", root, recursive=True)
    fs.mv(f"{root}/d", f"{root}/e", recursive=True, maxdepth=1)
    fs.mv(f"{root}/d", f"{root}/d/inner", recursive=True)
    assert tree(fs, root) == {"e/a": b"a", "e/c": b"c", "d/inner/sub/b": b"b"}


def test_folders_last_while_they_have_files_and_a_bucket_always(fs, root, address):
    fs.makedirs(f"{root}/empty/sub")
    fs.rmdir(f"{root}/empty/sub")
    assert (fs.ls(address, detail=False), fs.isdir(root), fs.ls(root)) == ([root], True, [])
    for name in ("a.txt", "b.bin", "d/a", "d/sub/b", "e/sub/a", "f/a"):
        fs.touch(f"{root}/{name}")
    fs.rm(f"{root}/*.txt")
    fs.rm(f"{root}/d", recursive=True, maxdepth=1)
    fs.rm(f"{root}/e/**", recursive=True)
    assert list(tree(fs, root)) == ["b.bin", "d/sub/b", "f/a"]
    fs.rm(root, recursive=True)
    assert fs.ls(root) == []


def test_errors_are_those_of_a_file_system(fs, root, address):
    fs.pipe(f"{root}/d/a", b"a")
    for kind, words, action in [
        (NotImplementedError, "appended", lambda: fs.open(f"{root}/d/a", "ab")),
        (FileNotFoundError, "bucket", lambda: fs.open(f"{address}/none/a", "wb")),
        (FileNotFoundError, "bucket", lambda: fs.copy(f"{root}/d", f"{address}/none/d", recursive=True)),
        (FileNotFoundError, "absent", lambda: fs.rm(f"{root}/absent")),
        (FileNotFoundError, "absent", lambda: fs.mv(f"{root}/absent", f"{root}/new")),
        (IsADirectoryError, "BUCKET/NAME", lambda: fs.touch(root)),
        (IsADirectoryError, "folder", lambda: fs.touch(f"{root}/d")),
        (IsADirectoryError, "folder", lambda: fs.cp_file(f"{root}/d/a", f"{root}/d")),
        (IsADirectoryError, "folder", lambda: fs.rm(f"{root}/d")),
        (IsADirectoryError, "folder", lambda: fs.mv(f"{root}/d", f"{root}/e")),
        (NotADirectoryError, "a file", lambda: fs.touch(f"{root}/d/a/b")),
        (OSError, "not an empty", lambda: fs.rmdir(f"{root}/d")),
    ]:
        with pytest.raises(kind, match=words):
            action()
    with pytest.raises(FileExistsError), fs.open(f"{root}/raced", "xb"):
        fs.pipe(f"{root}/raced", b"first")
    with pytest.raises(OSError) as raised, fs.open(f"{root}/large", "wb") as file:
        file.write(bytes(65 << 20))
    assert (raised.value.errno, raised.value.code) == (errno.ENOSPC, "host_limit")
    assert tree(fs, root) == {"d/a": b"a", "raced": b"first"}


def test_a_service_of_several_servers_is_not_written_to(fs):
    with longarm.Server("127.0.0.1:0", name="pair") as first, longarm.Server("127.0.0.1:0", name="pair") as second:
        for server in (first, second):
            longarm.BucketHost(server, "b", 1 << 20)
        with pytest.raises(ValueError, match="pair"):
            fs.touch("@pair/b/file")


def test_pandas_and_pyarrow_write_through_it(fs, root):
    frame, url = pandas.DataFrame({"n": range(7000), "part": list(range(70)) * 100}), f"longarm://{root}"
    for name in ("rows.csv", "rows.csv.gz"):
        frame.to_csv(f"{url}/{name}", index=False)
        assert pandas.read_csv(f"{url}/{name}").equals(frame)
    frame.to_parquet(f"{url}/rows.parquet")
    assert pandas.read_parquet(f"{url}/rows.parquet").equals(frame)

    table = pyarrow.table(frame)
    pyarrow.parquet.write_table(table, f"{root}/table.parquet", filesystem=fs)
    assert pyarrow.parquet.read_table(f"{root}/table.parquet", filesystem=fs).equals(table)
    options = {"filesystem": fs, "format": "parquet"}
    for _ in range(2):
        pyarrow.dataset.write_dataset(
            table, f"{root}/set", partitioning=["part"], existing_data_behavior="delete_matching", **options
        )
    assert len(fs.ls(f"{root}/set")) == 70
    assert pyarrow.dataset.dataset(f"{root}/set", **options).to_table().sort_by("n")["n"].equals(table["n"])


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing checkpoint")
def test_torch_saves_through_it(torch, fs, root, monkeypatch):
    import torch.distributed.checkpoint as dcp

    monkeypatch.setattr(os, "sync", lambda: None)  # torch syncs all of the host's disks after each file.
    state = {"weight": torch.randn(300_000), "step": torch.tensor(3)}
    with fsspec.open(f"longarm://{root}/state.pt", "wb") as file:
        torch.save(state, file)
    with fsspec.open(f"longarm://{root}/state.pt") as file:
        torch.testing.assert_close(torch.load(file), state)

    for save in (dcp.save, lambda *args, **kwargs: dcp.async_save(*args, **kwargs).result()):
        state["step"] += 1
        save(state, checkpoint_id=f"longarm://{root}/step")
        loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
        dcp.load(loaded, checkpoint_id=f"longarm://{root}/step")
        torch.testing.assert_close(loaded, state)
