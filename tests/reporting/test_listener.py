import json
import socket
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.reporting.serving import serving
from tests.reporting.story import LAUNCHED, READY, tell
from vlaunch._reporting import listener, listener_socket
from vlaunch._reporting.listener_socket import address_of, default_address, open_listener
from vlaunch._types.errors import Exit, UserError


@pytest.fixture
def served():
    reporter, said = tell([])
    with serving(reporter) as server:
        server.said = said
        yield server


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as other:
        yield other.getsockname()[1]


def exchange(served, data):
    with socket.create_connection(served.address, timeout=30) as client, client.makefile("rb") as reply:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return reply.read()


def test_answers_follow_events_at_once(served):
    assert (served.request("/livez").status, served.request("/readyz").status) == (200, 503)
    assert b"\nvlaunch_ready 0.0\n" in served.request("/metrics").body
    served.emit(LAUNCHED)
    served.emit(READY)
    assert served.request("/readyz?verbose").status == 200
    assert b"\nvlaunch_ready 1.0\n" in served.request("/metrics").body
    response = served.request("/status")
    assert (response.headers["Content-Type"], json.loads(response.body)["pid"]) == ("application/json", 100)


def test_head_has_the_length_and_no_body(served):
    reply = exchange(served, b"HEAD /livez HTTP/1.0\r\n\r\n")
    assert b"Content-Length: 3\r\n" in reply
    assert reply.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /nothing HTTP/1.0\r\n\r\n", 404),
        (b"POST /status HTTP/1.0\r\nContent-Length: 20000\r\n\r\n" + b"x" * 20000, 405),
        (b"CONNECT a:1 HTTP/1.0\r\n\r\n", 405),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET /livez HTT", 400),
        (b"GET /livez HTTP/1.0\r\nX: " + b"x" * 30000 + b"\r\n\r\n", 431),
    ],
    ids=["unknown", "post", "connect", "tls", "cut", "large"],
)
def test_refusals(served, request_bytes, status):
    assert exchange(served, request_bytes).startswith(b"HTTP/1.1 %d " % status)


FRAGMENTS = [b"GET ", b"HEAD ", b"/livez ", b"* ", b"HTTP/1.1", b"HTTP/2.0", b"\r\n", b"\r\n\r\n", b"Host: a\r\n"]
FRAGMENTS += [b"GET / HTTP/1.1\r\n", b"Upgrade: h2c\r\n", b"Expect: 100-continue\r\n", b"Transfer-Encoding: x\r\n"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8), min_size=1, max_size=8).map(b"".join))
def test_any_bytes_get_an_http_reply(served, data):
    assert exchange(served, data).startswith(b"HTTP/1.1 " if data else b"")
    assert served.said == []


def test_idle_clients_cannot_lock_a_probe_out(served, monkeypatch):
    monkeypatch.setattr(listener, "CONNECTION_SECONDS", 1000)
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(served.address, timeout=30))
            for _ in range(2 * listener.MAX_CONNECTIONS)
        ]
        assert served.request("/livez").status == 200
        assert {client.recv(1) for client in idle[: listener.MAX_CONNECTIONS]} == {b""}


def test_a_slow_client_is_dropped(served, monkeypatch):
    monkeypatch.setattr(listener, "CONNECTION_SECONDS", 0.01)
    with socket.create_connection(served.address, timeout=30) as client:
        assert client.recv(1) == b""


def test_a_bug_in_one_route_costs_one_warning(served, monkeypatch):
    monkeypatch.setitem(listener.ROUTES, "/metrics", lambda _: 1 / 0)
    assert [served.request(path).status for path in ("/metrics", "/metrics", "/livez")] == [500, 500, 200]
    (warning,) = served.said
    assert "answering /metrics failed: ZeroDivisionError" in warning


def test_the_default_is_loopback_outside_kubernetes():
    assert default_address({}) == ("127.0.0.1", 9811)
    assert default_address({"KUBERNETES_SERVICE_HOST": "set"}) in [("::", 9811), ("0.0.0.0", 9811)]


def test_off():
    assert open_listener("off", {}) == (None, None)


def test_a_taken_default_port_is_a_warning(taken_port, monkeypatch):
    monkeypatch.setattr(listener_socket, "DEFAULT_PORT", taken_port)
    bound, warning = open_listener("", {})
    assert bound is None
    assert warning.startswith(f"cannot listen on 127.0.0.1:{taken_port}: Address already in use; going on")


def test_a_taken_explicit_port_is_worth_a_later_try(taken_port):
    with pytest.raises(UserError, match=r"Address already in use$") as caught:
        open_listener(f"127.0.0.1:{taken_port}", {})
    assert caught.value.status is Exit.TRY_LATER


def test_a_host_name_that_cannot_be_encoded_is_one_line():
    with pytest.raises(UserError, match="not a valid host name"):
        open_listener("é..:0", {})


def test_vllm_does_not_inherit_the_socket():
    bound, _ = open_listener("127.0.0.1:0", {})
    with bound:
        assert not bound.get_inheritable()
        assert address_of(bound) == f"127.0.0.1:{bound.getsockname()[1]}"
