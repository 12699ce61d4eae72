"""Access control: the API key or, if none is set, local clients only; and no cross-origin requests from browsers."""

import base64
import functools
import hashlib
import hmac
import ipaddress
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from pipelines.serve.errors import RequestError

API_KEY_VARIABLE = "EAST_API_KEY"
UNAUTHENTICATED_PATHS = ("/healthz", "/readyz")  # a load balancer's probes send no key

_FORWARDING_HEADERS = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}


@dataclass(frozen=True)
class AccessPolicy:
    """Decides which clients are served."""

    key_digest: bytes | None
    """SHA-256 of the API key, or None. The key itself never reaches Ray's object store or logs."""
    allow_anonymous: bool = False

    @classmethod
    def from_environment(cls, allow_anonymous: bool) -> Self:
        """Create the policy for the key in EAST_API_KEY; a blank value means no key."""
        key = os.fsencode(os.environ.get(API_KEY_VARIABLE, "")).strip()  # a secret's file often ends in a newline
        return cls(_hash_key(key) if key else None, allow_anonymous)

    def check_client(self, connection: HTTPConnection) -> RequestError | None:
        """Return the error to reject `connection` with, or None if it is allowed.

        A configured key is required from local clients too: behind a tunnel or a sidecar, every client looks local.
        """
        if self.key_digest:
            key, is_basic = _get_request_key(connection.headers)
            if not hmac.compare_digest(_hash_key(key), self.key_digest):
                return RequestError("unauthorized", "missing or wrong API key; send it as 'Authorization: Bearer KEY'")
            # A browser adds a cached Basic password to the requests of any web page.
            return _check_origin(connection) if is_basic else None
        if self.allow_anonymous or _is_local(connection):
            return _check_origin(connection)
        return RequestError("not_local", f"this server accepts only local clients unless {API_KEY_VARIABLE} is set")


class AuthMiddleware:
    """ASGI middleware that rejects unauthorized clients before the request body is read."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_protected = (
            scope["type"] == "http" and scope["path"].removeprefix(scope["root_path"]) not in UNAUTHENTICATED_PATHS
        )
        error = self._access.check_client(HTTPConnection(scope)) if is_protected else None
        await (error.to_response() if error else self._app)(scope, receive, send)


def _hash_key(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _get_request_key(headers: Headers) -> tuple[bytes, bool]:
    """Return the key from X-API-Key, a bearer token or a Basic password (empty if none), and whether it is Basic."""
    if "x-api-key" in headers:
        return headers["x-api-key"].encode("latin-1"), False
    scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip(), False
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2], True
    return b"", False


def _check_origin(connection: HTTPConnection) -> RequestError | None:
    """Return an error if a browser sent the request for a page of another origin. Following a link is allowed."""
    headers = connection.headers
    if "sec-fetch-site" in headers:
        is_link = connection.scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        is_allowed = is_link or headers["sec-fetch-site"] in ("same-origin", "none")
    elif "origin" in headers:  # browsers send Sec-Fetch-Site only over HTTPS and to loopback
        own_hosts = {headers.get(name, "").lower() for name in ("host", "x-forwarded-host")} - {""}
        is_allowed = headers["origin"].lower().partition("://")[2] in own_hosts
    else:
        is_allowed = True
    return None if is_allowed else RequestError("cross_origin", "requests from web pages of other origins are rejected")


def _is_local(connection: HTTPConnection) -> bool:
    # Ray's proxy runs uvicorn, which replaces the peer address with X-Forwarded-For if it trusts the peer (loopback,
    # or FORWARDED_ALLOW_IPS). The address is therefore reliable only if no forwarding header is present.
    if connection.client is None or not _FORWARDING_HEADERS.isdisjoint(connection.headers):
        return False
    peer = _parse_address(connection.client.host)
    return peer is not None and peer.is_loopback and _is_local_host_header(connection.headers.get("host", "localhost"))


@functools.lru_cache(maxsize=32)
def _is_local_host_header(host: str) -> bool:
    """Return whether `host` is an IP address or this machine's name. Other names may be DNS rebinding."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()
    return name in ("localhost", socket.gethostname().lower()) or _parse_address(name) is not None


@functools.lru_cache(maxsize=32)
def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
