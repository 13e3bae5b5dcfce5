"""The client against a server that answers as proxies and broken servers do."""

import pytest

from support.remotes import Reply, listening
from triton_runtime.client.http import Client, Refused, Restricted, TimedOut, Unanswered, answers


def ask(reply, seconds=30):
    with listening(lambda _: reply) as server:
        return Client.at(server.url, seconds, {}).call("/v2")


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (Reply(502, b"<html><h1>Bad Gateway</h1></html>"), Refused, "/v2 answered 502 Bad Gateway"),
        (Reply(502, b"\xff\xfe\xfd"), Refused, "/v2 answered 502"),
        (Reply(502, b'["no object"]'), Refused, "/v2 answered 502"),
        (Reply(503, b'{"error": "cut short"}', cut_at=5), Refused, "/v2 answered 503"),
        (Reply(403, b"Forbidden by the proxy"), Restricted, "/v2 answered 403"),
        (Reply(400, b'{"error": "no such input"}'), Refused, "^no such input$"),
        (Reply(401, b'{"error": {"message": "wrong key"}}'), Refused, "^wrong key$"),
    ],
)
def test_a_refusal_keeps_its_status(reply, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        ask(reply)
    assert raised.value.status == reply.status


def test_a_cut_answer_and_a_late_one_are_told_apart():
    with pytest.raises(Unanswered, match="did not answer") as raised:
        ask(Reply(200, b"{}", cut_at=1))
    assert not isinstance(raised.value, TimedOut)
    with pytest.raises(TimedOut):
        ask(Reply(200, b"{}", cut_at=1, then="stall"), seconds=0.2)


def test_a_ready_url_may_have_a_query_and_may_redirect():
    replies = {
        "/?deep=1": Reply(204),
        "/moved": Reply(307, headers={"location": "/?deep=1"}),
        "/lost": Reply(302, headers={"location": "/down"}),
        "/loop": Reply(302, headers={"location": "/loop"}),
        "/down": Reply(503),
    }
    with listening(lambda request: replies[request.path]) as server:
        routes = ("?deep=1", "/moved", "/lost", "/loop", "/down")
        assert [route for route in routes if answers(server.url + route)] == ["?deep=1", "/moved"]
