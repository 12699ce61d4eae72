"""The middleware in Ray's proxy. test_deploy.py runs it in a real proxy."""

import asyncio

import pytest

from pipelines.serve import proxy
from pipelines.serve.proxy import BODY_SCOPE_KEY, InlineBodyMiddleware
from tests.support.endpoint import run_in_event_loop

FIRST_CHUNK = {"type": "http.request", "body": b"a", "more_body": True}
LAST_CHUNK = {"type": "http.request", "body": b"b", "more_body": False}
DISCONNECT = {"type": "http.disconnect"}


async def forward_request(messages, delayed_messages=(), path="/east/v1/detect", content_length=2):
    """Return the inline body that the application gets, and check that it still receives every message."""
    scope = {"type": "http", "path": path, "headers": [(b"content-length", b"%d" % content_length)]}
    queue, received = asyncio.Queue(), []
    for message in messages:
        queue.put_nowait(message)

    async def run_application(scope, receive, send):
        for message in delayed_messages:
            queue.put_nowait(message)
        received.extend([await receive() for _ in (*messages, *delayed_messages)])

    await InlineBodyMiddleware(run_application)(scope, queue.get, None)
    assert received == [*messages, *delayed_messages]
    return scope.get(BODY_SCOPE_KEY)


@run_in_event_loop
async def test_small_upload_is_copied_to_scope():
    assert await forward_request([FIRST_CHUNK, LAST_CHUNK], [DISCONNECT]) == b"ab"


@pytest.mark.parametrize("request_fields", [{"path": "/other"}, {"content_length": (1 << 20) + 1}])
@run_in_event_loop
async def test_other_requests_are_not_copied(request_fields):
    assert await forward_request([FIRST_CHUNK, LAST_CHUNK], **request_fields) is None


@run_in_event_loop
async def test_incomplete_upload_is_streamed(monkeypatch):
    monkeypatch.setattr(proxy, "_BODY_TIMEOUT_S", 0)
    assert await forward_request([FIRST_CHUNK], [LAST_CHUNK]) is None
    assert await forward_request([FIRST_CHUNK, DISCONNECT]) is None
