"""Handlers, plain and asynchronous."""

import asyncio
import logging
import threading

import numpy
import pytest

import longarm


@pytest.fixture
def node(address, transport):
    with longarm.connect(address, transport=transport) as connection:
        yield connection


def test_what_a_handler_returns_is_the_output(server, node):
    server.handle("upper", lambda call: bytes(call.input).upper())
    server.handle("sum", lambda call: numpy.frombuffer(call.input).sum(keepdims=True))
    server.handle("nothing", lambda call: None)
    assert node.call("upper", input=b"abc") == longarm.Reply(b"", b"ABC")
    assert node.call("upper", input=b"a" * (3 << 20)).output == b"A" * (3 << 20)
    assert node.call("nothing").output == b""
    total = numpy.zeros(4)
    reply = node.call("sum", input=numpy.arange(10_000.0), output=total)
    assert total.tolist() == [49_995_000, 0, 0, 0] and reply.output == total[:1].tobytes()


def test_a_handler_sees_its_call_and_may_answer_with_a_result(server, node):
    kept = []

    def describe(call):
        kept.append(call)
        answer = server.allocate(100_000)
        memoryview(answer)[:] = b"z" * 100_000
        call.reply(f"{call.method} {call.args.decode()} {call.output_space}", answer)
        return b"ignored"

    server.handle("describe", describe)
    reply = node.call("describe", "né", input=b"kept", output=200_000)
    assert (reply.result.decode(), reply.output) == ("describe né 200000", b"z" * 100_000)
    assert kept[0].input == b"kept"
    with pytest.raises(ValueError, match="answered already"):
        kept[0].reply()
    with pytest.raises(ValueError, match="100000 bytes.*output=SIZE"):
        node.call("describe", output=10)


def raising(exception):
    def handler(call):
        raise exception

    return handler


async def raising_later(call):
    await asyncio.sleep(0)
    raise KeyError("later")


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (raising(ZeroDivisionError("no \udcff")), "ZeroDivisionError: no"),
        (raising(SystemExit(3)), "SystemExit: 3"),
        (raising_later, "KeyError: 'later'"),
        (lambda call: 42, "int has neither"),
        (lambda: None, "TypeError"),
    ],
)
def test_a_handler_that_raises_gives_its_caller_an_error(server, node, handler, message, caplog, wait_until):
    server.handle("bad", handler)
    for _ in range(2):
        with pytest.raises(longarm.Error, match=message) as raised:
            node.call("bad")
        assert raised.value.code == "handler_failed" and raised.value.may_have_run
    wait_until(lambda: any(record.levelno == logging.WARNING and record.exc_info for record in caplog.records))


def test_plain_handlers_block_side_by_side_and_may_call_their_own_server(server, node):
    together = threading.Barrier(8, timeout=30)
    server.handle("meet", lambda call: node.call("echo", input=bytes([together.wait()])).output)
    replies = longarm.wait_all([node.async_call("meet") for _ in range(8)])
    assert sorted(reply.output[0] for reply in replies) == list(range(8))


def test_async_handlers_run_on_the_loop_that_set_them(server, node):
    async def main():
        arrived, all_here = [], asyncio.Event()

        async def meet(call):
            arrived.append(asyncio.get_running_loop())
            if len(arrived) == 20:
                all_here.set()
            await all_here.wait()
            return call.args

        server.handle("meet", meet)
        replies = await asyncio.gather(*(node.async_call("meet", bytes([i])) for i in range(20)))
        assert [reply.output[0] for reply in replies] == list(range(20))
        assert set(arrived) == {asyncio.get_running_loop()}

    asyncio.run(main())
    server.handle("alone", lambda call: asyncio.sleep(0, b"no loop was running"))
    assert node.call("alone").output == b"no loop was running"


def test_a_handler_learns_that_its_caller_gave_up(server, node, wait_until):
    started, noticed = threading.Event(), threading.Event()
    server.handle("slow", lambda call: (started.set(), wait_until(lambda: call.cancelled), noticed.set())[0])
    calling = node.async_call("slow")
    while not started.is_set():
        assert not calling.wait_for(0.01)
    del calling
    assert noticed.wait(30)


def test_a_stopped_or_dropped_server_leaves_no_threads(wait_until):
    def handler_threads():
        return [thread for thread in threading.enumerate() if thread.name in ("longarm-handler", "longarm-asyncio")]

    wait_until(lambda: not handler_threads())
    server = longarm.Server(listen="127.0.0.1:0")
    server.handle("forever", lambda call: asyncio.Event().wait())
    server.start()
    calling = longarm.connect(server.addresses[0]).async_call("forever")
    wait_until(lambda: calling.wait_for(0) or any(thread.name == "longarm-asyncio" for thread in handler_threads()))
    del server
    with pytest.raises(longarm.Error):
        calling.wait()
    wait_until(lambda: not handler_threads())
