"""Errors, options, logs and reports."""

import dataclasses
import errno
import inspect
import logging
import pathlib
import pickle
import random
import re
import socket

import pytest

import longarm

HEADERS = pathlib.Path(__file__).parents[2] / "include/longarm"


def test_errors_are_also_the_fitting_built_ins(server, address):
    server.publish("constant", b"abc")
    node = longarm.connect(address)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{unused.getsockname()[1]}"
        for action, built_in, code, words in [
            (lambda: node.open("missing"), FileNotFoundError, "not_found", "constant"),
            (lambda: node.open("constant").write(0, b"x"), PermissionError, "access_denied", "constant"),
            (lambda: node.open("constant").read(1, 2**63), ValueError, "out_of_range", "has 3"),
            (lambda: node.open("constant").read(-1), ValueError, "invalid_argument", "offset is -1"),
            (lambda: node.open("missing", wait=True, timeout=0.01), TimeoutError, "timed_out", "missing"),
            (lambda: node.list(timeout=float("nan")), ValueError, "invalid_argument", "timeout"),
            (lambda: node.call("missing"), LookupError, "unknown_method", "missing"),
            (lambda: longarm.connect(nobody, wait_for_server=False), ConnectionError, "unreachable", nobody),
            (lambda: longarm.Server(listen=address).start(), OSError, "address_in_use", "in use"),
            (lambda: longarm.open(address), ValueError, "invalid_argument", "ADDRESS/NAME"),
            (lambda: longarm.Client(transport="pigeon"), ValueError, "invalid_argument", "pigeon"),
        ]:
            with pytest.raises(built_in, match=words) as raised:
                action()
            for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
                assert isinstance(error, longarm.Error) and type(error) is raised.type
                assert (error.code, str(error)) == (code, raised.value.args[0])
    assert node.list(timeout=float("inf"))
    with pytest.raises(OSError) as raised:
        node.open("missing")
    assert raised.value.errno == errno.ENOENT


def test_mistakes_in_arguments_are_named(remote):
    for action, words in [
        (lambda: longarm.Client(time_out=1), "no option 'time_out'.*'timeout'"),
        (lambda: longarm.Server(limits={"max_mrs": 1}), "no option 'max_mrs'"),
        (lambda: longarm.Server(allow_anyone="no"), "allow_anyone must be True or False"),
        (lambda: longarm.Client(timeout="5s"), "timeout must be a number of seconds"),
        (lambda: remote.read(1.5), "offset must be an integer"),
        (lambda: remote.write(0, "text"), r"\.encode\(\)"),
        (lambda: remote.read_strided(0, [4], bytearray(4)), "count, stride"),
        (lambda: longarm.Region(100), "Region.create"),
    ]:
        with pytest.raises(TypeError, match=words):
            action()


def test_no_argument_crashes_the_interpreter(server, address, memory, transport, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    released = memoryview(b"")
    released.release()
    client = longarm.Client(transport=transport, timeout=0.05)
    node = client.connect(address, timeout=30)
    region = node.open("scratch", timeout=30)
    odd = [None, -1, 0, 8, 2**62, 2**64, 1.5, "", "scratch", "\udcff\0", b"x", bytearray(8), released, [], [(2**62, 8)]]
    odd += [[(0, bytearray(1))], {"a": None}, object(), node, longarm.Buffer.__new__(longarm.Buffer)]
    methods = [
        method
        for handle in (region, node, server, longarm.Region.create(8), client.allocate(8))
        for name, method in inspect.getmembers(handle, inspect.ismethod)
        if not name.startswith("_") and name not in ("close", "stop", "revoke", "load", "map")
    ]
    chance = random.Random(3)
    for method in methods * 40:
        required = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in inspect.signature(method).parameters.values())
        try:
            result = method(*chance.choices(odd, k=required))
            if isinstance(result, longarm.Operation):
                result.wait()
        except (longarm.Error, TypeError, ValueError, AttributeError, BufferError, RuntimeWarning):
            pass
        if method == server.set_tokens:
            server.set_tokens(None)
    assert longarm.connect(address).server_status().id == server.status().id


def members(header, name):
    body = re.search(rf"(?:struct|enum class) {name} {{(.*?)\n}};", (HEADERS / header).read_text(), re.S)[1]
    return re.findall(r"(\w+)(?: = [^;,]*|\{\})?[;,]$", re.sub(r" *//.*|.*operator==.*", "", body), re.M)


def test_codes_reports_and_options_keep_up_with_cpp():
    assert members("error.hpp", "Errc") == [code.name for code in longarm.Errc]
    in_c = re.findall(r"LONGARM_(\w+) = (\d+)", (HEADERS / "longarm.h").read_text())
    assert in_c[1:] == [(code.name.upper(), str(number)) for number, code in enumerate(longarm.Errc, start=1)]
    for name in re.findall(r"^struct (\w+)", (HEADERS / "status.hpp").read_text(), re.M):
        fields = [field.name.replace("writable", "access") for field in dataclasses.fields(getattr(longarm, name))]
        assert fields == members("status.hpp", name)
    longarm.Server(**dict.fromkeys(members("options.hpp", "ServerOptions")))
    longarm.Client(**dict.fromkeys(set(members("options.hpp", "ClientOptions")) - {"shared"}))


def test_options_reach_the_library_and_show_in_its_reports(tmp_path):
    options = {"threads": 2, "max_clients": 7, "max_payload": 1 << 20, "name": "node", "registry": tmp_path / "names"}
    with longarm.Server(["127.0.0.1:0"], **options) as server:
        client = longarm.Client(registry=tmp_path / "names", read_depth=4, limits={"max_qp": 9}, network={"crc": True})
        (service,) = client.services("no", wait_for=1)
        node = client.connect(service)
        status = node.server_status()
        assert (status.threads, status.max_clients, status.name, status.id) == (2, 7, "node", service.server_id)
        assert (status.version, status.counters.connections_accepted) == (longarm.__version__, 1)
        assert (node.info.read_depth, node.info.max_payload) == (4, 1 << 20)
        assert client.status().devices[0].queue_pairs == longarm.ResourceUse(1, 9)
        assert server.addresses[0] in repr(server) and server.addresses[0] in repr(node)
    try:
        assert longarm.devices()[0].ports
    except longarm.Error as error:
        assert error.code == "no_device"


def test_the_librarys_events_go_to_logging(caplog, wait_until):
    with longarm.Server(listen="127.0.0.1:0", token="right") as server, caplog.at_level(logging.DEBUG, "longarm"):
        with pytest.raises(PermissionError):
            longarm.connect(server.addresses[0])
        wait_until(
            lambda: any("token" in record.getMessage() and record.name == "longarm" for record in caplog.records)
        )


def test_everything_public_has_a_docstring():
    for name in [*longarm.__all__, "open"]:
        item = getattr(longarm, name)
        assert item.__doc__, name
        if inspect.isclass(item) and name != "Errc":
            for member, value in vars(item).items():
                if member[0] != "_" and member not in ("send", "throw") and not inspect.ismemberdescriptor(value):
                    assert inspect.getdoc(getattr(item, member)), (name, member)


def test_an_error_says_where_it_arose(address, remote):
    closed = longarm.Server("127.0.0.1:0")
    with closed:
        nobody = closed.addresses[0]
    for origin, action in {
        "caller": lambda: remote.read(1 << 40, 1),
        "server": lambda: longarm.open(f"{address}/none"),
        "network": lambda: longarm.connect(nobody, wait_for_server=False),
    }.items():
        with pytest.raises(longarm.Error) as raised:
            action()
        assert raised.value.origin == pickle.loads(pickle.dumps(raised.value)).origin == origin
