"""Runs in Ray's HTTP proxies, and lowers the CPU time of forwarding a request to a gateway.

cluster/serve.yaml names `configure_proxy` as the proxies' callback. The gateway also works without it.
"""

import asyncio
from collections import deque
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipelines.ray_runtime import private_api

GATEWAY_DEPLOYMENT_NAME = "Gateway"
BODY_SCOPE_KEY = "east.body"

_MAX_INLINE_BYTES = 1 << 20
_BODY_TIMEOUT_S = 1  # a slower upload is streamed, so that the gateway enforces its timeouts and its memory budget


def configure_proxy() -> list[Middleware]:
    """Make this proxy call the gateways on its node by gRPC, and return its middleware."""
    private_api.use_grpc_for_local_replicas(GATEWAY_DEPLOYMENT_NAME)
    return [Middleware(InlineBodyMiddleware)]


class InlineBodyMiddleware:
    """Copies a small upload into the ASGI scope, which saves the gateway an actor call back to the proxy.

    The body can still be received as usual, so other applications behind the proxy are unaffected.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        messages: deque[Message] = deque()

        async def receive_again() -> Message:
            return messages.popleft() if messages else await receive()

        if _is_small_upload(scope):
            with suppress(TimeoutError):
                async with asyncio.timeout(_BODY_TIMEOUT_S):
                    while not messages or messages[-1].get("more_body"):
                        messages.append(await receive())
                if messages[-1]["type"] == "http.request":  # not a disconnect
                    scope[BODY_SCOPE_KEY] = b"".join(message["body"] for message in messages)
        await self._app(scope, receive_again, send)


def _is_small_upload(scope: Scope) -> bool:
    if scope["type"] != "http" or not scope["path"].endswith("/v1/detect"):
        return False
    return 0 < int(Headers(scope=scope).get("content-length", 0)) <= _MAX_INLINE_BYTES
