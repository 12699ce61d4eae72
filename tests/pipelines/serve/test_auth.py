import base64

import pytest
from starlette.requests import HTTPConnection

from pipelines.serve.auth import AccessPolicy


def get_status(access, peer="127.0.0.1", method="POST", **headers):
    lines = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    error = access.check_client(
        HTTPConnection({"type": "http", "method": method, "client": peer and (peer, 50_000), "headers": lines})
    )
    return error.status if error else 200


@pytest.fixture
def keyed_policy(monkeypatch):
    monkeypatch.setenv("EAST_API_KEY", "clé: 1\n")
    return AccessPolicy.from_environment(allow_anonymous=False)


@pytest.mark.parametrize("peer", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("host", ["LocalHost:8000", "127.0.0.1", "[::1]:8000", "0.0.0.0:8000"])
def test_local_client_is_accepted_without_key(peer, host):
    assert get_status(AccessPolicy(None), peer, host=host) == 200


@pytest.mark.parametrize(
    "client",
    [
        {"peer": "192.0.2.1", "host": "localhost"},
        {"peer": "::ffff:192.0.2.1"},
        {"peer": None},
        {"x_forwarded_for": "127.0.0.1"},
        {"forwarded": "for=192.0.2.1"},
        {"x_real_ip": "192.0.2.1"},
        {"host": "localhost.example"},
    ],
)
def test_remote_client_is_rejected_without_key_unless_anonymous_is_allowed(client):
    assert get_status(AccessPolicy(None), **client) == 403
    assert get_status(AccessPolicy(None, allow_anonymous=True), **client) == 200


def test_key_is_accepted_as_bearer_token_basic_password_or_header(keyed_policy):
    basic = base64.b64encode("anyone:clé: 1".encode()).decode()
    assert get_status(keyed_policy, "192.0.2.1", authorization="bearer clé: 1") == 200
    assert get_status(keyed_policy, "192.0.2.1", authorization=f"Basic {basic}") == 200
    assert get_status(keyed_policy, "192.0.2.1", x_api_key="clé: 1") == 200


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer clé", "Basic é", "Basic a", "clé: 1"])
def test_configured_key_is_required_from_local_clients(keyed_policy, authorization):
    assert get_status(keyed_policy, authorization=authorization) == 401


def test_blank_key_does_not_grant_access(monkeypatch):
    monkeypatch.setenv("EAST_API_KEY", " \n")
    assert get_status(AccessPolicy.from_environment(allow_anonymous=False), "192.0.2.1", x_api_key="") == 403


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"origin": "https://other.example", "sec_fetch_site": "cross-site"}, 403),
        ({"origin": "http://localhost:3000", "sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}, 403),  # a form
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "image", "method": "GET"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "document", "method": "GET"}, 200),  # a link
        ({"sec_fetch_site": "none", "method": "GET"}, 200),
        ({"origin": "https://public.example", "sec_fetch_site": "same-origin"}, 200),  # a proxy rewrote Host
        ({"origin": "http://LocalHost:8000"}, 200),
    ],
)
def test_browser_requests_from_other_origins_are_rejected(keyed_policy, headers, expected):
    headers = headers | {"host": "localhost:8000"}
    basic = "Basic " + base64.b64encode(":clé: 1".encode()).decode()
    assert get_status(AccessPolicy(None), **headers) == expected
    assert get_status(AccessPolicy(None, allow_anonymous=True), **headers) == expected
    assert get_status(keyed_policy, authorization=basic, **headers) == expected
    assert get_status(keyed_policy, x_api_key="clé: 1", **headers) == 200  # the page itself knows the key
