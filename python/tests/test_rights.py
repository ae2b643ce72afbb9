import pytest

import longarm

TEAM = {"secrets": ["old", "new"], "read": "models/*", "write": ["scratch"], "call": ["who"]}


@pytest.fixture
def shared():
    with longarm.Server("127.0.0.1:0", token="admin", tokens={"team": TEAM}) as server:
        server.publish("models/a", b"weights")
        server.publish("scratch", bytearray(8), writable=True)
        server.publish("private", b"secret")
        server.handle("who", lambda call: call.token)
        yield server


def connect(server, token):
    return longarm.Client(token=token).connect(server.addresses[0])


def test_a_named_token_has_its_rights_and_a_handler_sees_its_name(shared):
    team = connect(shared, "old")
    assert [region.name for region in team.list()] == ["models/a", "scratch"]
    assert team.call("who").output == b"team"
    assert connect(shared, "admin").call("who").output == b""
    team.open("scratch").write(0, b"written")
    with pytest.raises(FileNotFoundError):
        team.open("private")
    with pytest.raises(PermissionError):
        team.call("echo")
    status = shared.status()
    assert {token.name: token.counters.requests_refused for token in status.tokens} == {"": 0, "team": 2}
    assert [(use.token, use.name, use.opens) for use in status.use] == [("team", "scratch", 1)]
    assert "team" in [client.token for client in status.clients]


def test_a_secret_that_is_taken_away_stops_working(shared):
    old, new = connect(shared, "old"), connect(shared, "new")
    shared.set_tokens("admin", {"team": {**TEAM, "secrets": "new"}})
    assert new.call("who").output == b"team"
    with pytest.raises(longarm.Error):
        old.call("who")
    with pytest.raises(longarm.Error) as raised:
        connect(shared, "old")
    assert raised.value.code == "unauthenticated"


@pytest.mark.parametrize(
    ("tokens", "kind", "message"),
    [
        (["team"], TypeError, "tokens must be a dict"),
        ({"team": "secret"}, TypeError, "a token must be a dict"),
        ({"team": {"secret": "x"}}, TypeError, "no option 'secret'"),
        ({"team": {}}, ValueError, "no secret"),
        ({"a team": TEAM}, ValueError, "'a team'"),
        ({"team": {"secrets": "x", "read": "*/a"}}, ValueError, "before its end"),
    ],
)
def test_mistakes_are_named(tokens, kind, message):
    with pytest.raises(kind, match=message):
        longarm.Server("127.0.0.1:0", tokens=tokens)
