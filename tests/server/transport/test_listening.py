import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.hosts.support import bearer, firm_with_backend, grant_token, read_job, web
from tests.support.firm import make_firm
from tests.support.processes import wait_for


def test_a_local_server_leaves_no_port_or_key_behind_though_a_client_stays(tmp_path):
    firm = make_firm(tmp_path)
    with httpx.Client(verify=False, trust_env=False) as staying:
        with firm.serving() as first:
            assert staying.get(f"{first.url}/operator/me", headers=bearer(first.operator_key)).is_success
        with pytest.raises(httpx.TransportError):
            staying.get(f"{first.url}/health")
    with firm.serving() as second:
        assert web.get(f"{second.url}/operator/me", headers=bearer(first.operator_key)).status_code == 401


def test_a_local_server_can_be_stopped_before_it_has_served(tmp_path):
    firm, before = make_firm(tmp_path), set(threading.enumerate())
    for _ in range(5):
        with firm.serving():
            pass
    wait_for(lambda: set(threading.enumerate()) <= before)


@pytest.mark.guarantee("G5")
def test_a_hung_source_does_not_keep_a_local_server_from_stopping(tmp_path):
    answer = threading.Event()
    with (
        firm_with_backend(tmp_path, before_answering=answer.wait) as (firm, backend),
        ThreadPoolExecutor() as pool,
    ):
        with firm.serving() as server:
            pending = pool.submit(read_job, server.url, grant_token(firm))
            wait_for(lambda: backend.requests)
        answer.set()
        with pytest.raises(httpx.HTTPError):
            pending.result()
    assert firm.rows("select used from grants") == [{"used": 1}]


@pytest.mark.parametrize(("kilobytes", "status"), [(60, 200), (70, 400), (2000, 400)])
def test_headers_are_limited(tmp_path, kilobytes, status):
    with make_firm(tmp_path).serving() as server:
        try:
            answered = web.get(f"{server.url}/health", headers={"X-Long": "a" * 1000 * kilobytes}).status_code
        except httpx.TransportError:  # it hung up while we were still sending
            answered = 400
    assert answered == status


@pytest.mark.parametrize("place", ["address", "later request", "trailer", "upgrade"])
def test_no_part_of_a_request_but_its_body_may_grow_without_end(tmp_path, place):
    get = b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    start = {
        "address": b"GET /",
        "later request": get + b"\r\n" + get + b"X-Long: ",
        "trailer": get + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Long: ",
        "upgrade": get + b"Upgrade: h2c\r\nX-Long: ",
    }[place]
    with make_firm(tmp_path).serving() as server, socket.socket() as connection:
        connection.connect(("127.0.0.1", httpx.URL(server.url).port))
        with pytest.raises(ConnectionError):
            connection.sendall(start + b"a" * 30_000_000)
        assert web.get(f"{server.url}/health").is_success


def test_a_client_that_offers_http2_is_served_with_its_body(tmp_path):
    firm = make_firm(tmp_path)
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    headers = offer | {"Authorization": f"Bearer {firm.key('operator', 'acme')[1]}"}
    with firm.serving() as server:
        grant = web.post(
            f"{server.url}/operator/grants", json={"workspace": "acme", "ticket": "1"}, headers=headers
        )
    assert grant.json()["workspace"] == "acme"


def statuses(tmp_path, *pieces):
    """The status of each answer on one connection. The server reads each piece before the next is sent."""
    with make_firm(tmp_path).serving() as server, socket.socket() as connection:
        connection.connect(("127.0.0.1", httpx.URL(server.url).port))
        connection.settimeout(10)
        for piece in pieces:
            connection.sendall(piece)
            assert web.get(f"{server.url}/health").is_success
        return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", connection.makefile("rb").read())))


GET = b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n"
WHOLE, LAST = GET + b"\r\n", GET + b"Connection: close\r\n\r\n"
OFFER = b"Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: %d\r\n\r\n" % len(WHOLE)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([WHOLE, GET + OFFER, WHOLE, LAST], [200, 200, 200]),  # the third piece is the offer's body
        ([GET, OFFER], [400]),
        ([GET + b"Host: other.example\r\n\r\n"], [400]),
        ([b"GET /health HTTP/1.1\r\n\r\n"], [400]),
        ([b"GET /health HTTP/1.0\r\n\r\n"], [200]),
    ],
    ids=["later upgrade", "upgrade in pieces", "two hosts", "no host", "a balancer's check"],
)
def test_a_request_that_two_programs_could_read_differently_is_read_strictly(tmp_path, pieces, expected):
    assert statuses(tmp_path, *pieces) == expected


def test_long_headers_under_the_limit_are_read_though_they_come_in_pieces(tmp_path):
    request = b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Long: " + b"a" * 40_000 + b"\r\n\r\n"
    with make_firm(tmp_path).serving() as server, socket.socket() as connection:
        connection.connect(("127.0.0.1", httpx.URL(server.url).port))
        connection.sendall(request[:30_000])
        assert web.get(f"{server.url}/health").is_success  # by now the server has read the first piece
        connection.sendall(request[30_000:])
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
