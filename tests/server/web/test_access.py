from contextlib import closing
from http.client import HTTPConnection

import pytest

from fleetprof.errors import FleetprofError
from fleetprof.server.http import serving
from fleetprof.server.web import access
from fleetprof.server.web.site import Site

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def send(address, path, headers=None, method="GET", body=None):
    with closing(HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.read()
        return response


@pytest.fixture(scope="module")
def guarded(odd):
    site = Site(odd.store, list)
    with serving("127.0.0.1", range(1), [], site=site, token=TOKEN, allowed_hosts=["npu.example"]) as address:
        yield address


@pytest.mark.parametrize("token", [None, ""])
def test_only_loopback_goes_without_a_token(token):
    with pytest.raises(FleetprofError, match="needs a token"):
        access.Access("0.0.0.0", token)


@pytest.mark.parametrize("path", ["/", "/metrics", "/api/ops", "/static/main.js"])
def test_all_but_the_probes_needs_the_token(guarded, path):
    for wrong in ({}, {"Authorization": f"Bearer {TOKEN}é"}, {"Authorization": f"Basic {TOKEN}"}):
        assert send(guarded, path, wrong).status == 401
    assert send(guarded, path, BEARER).status == 200
    assert send(guarded, "/readyz", {"Host": "any.example"}).status == 200


@pytest.mark.parametrize(
    ("host", "without_token", "with_token"),
    [
        ("localhost:8080", 200, 200),
        ("[::1]:9464", 200, 200),
        ("serve:9464", 403, 200),
        ("fleetprof.monitoring.svc.cluster.local", 403, 200),
        ("192.0.2.7:9464", 403, 200),
        ("NPU.example", 403, 200),
        ("other.example", 403, 403),
        ("localhost.other.example", 403, 403),
        ("127.0.0.1.other.example", 403, 403),
        ("", 403, 403),
    ],
)
def test_foreign_host_headers_are_refused(odd, guarded, host, without_token, with_token):
    for path in ("/metrics", "/api/context"):
        assert send(odd.address, path, {"Host": host}).status == without_token
        assert send(guarded, path, {"Host": host} | BEARER).status == with_token


def test_a_login_gives_a_cookie_that_is_not_the_token_and_that_expires(guarded, monkeypatch):
    def log_in(token):
        return send(guarded, "/?page=op", method="POST", body=f"token={token}")

    def status_with(cookie):
        return send(guarded, "/api/ops", {"Cookie": f"other=1; {cookie.split(';')[0]}"}).status

    assert log_in("wrong").getheader("Set-Cookie") is None
    cookie = log_in(TOKEN).getheader("Set-Cookie")
    assert TOKEN not in cookie and "HttpOnly" in cookie
    assert status_with(cookie) == 200
    assert status_with(cookie.replace("=", "=9", 1)) == 401
    monkeypatch.setattr(access, "_LOGIN_SECONDS", -1)
    assert status_with(log_in(TOKEN).getheader("Set-Cookie")) == 401


def test_the_site_is_read_only_and_serves_only_its_own_files(odd):
    for method in ("POST", "PUT", "DELETE"):
        assert send(odd.address, "/api/ops", method=method).status == 405
    assert send(odd.address, "/static/../site.py").status == 404
    page = send(odd.address, "/")
    policy = page.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert send(odd.address, "/", {"If-None-Match": page.getheader("ETag")}).status == 304


def test_without_a_site_only_metrics_and_probes_are_served_under_any_name():
    with serving("127.0.0.1", range(1), [], health=lambda: "stuck") as address:
        statuses = [
            send(address, path, {"Host": "w.example"}).status for path in ("/metrics", "/healthz", "/")
        ]
    assert statuses == [200, 503, 404]
