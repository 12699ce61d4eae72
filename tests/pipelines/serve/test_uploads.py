"""The upload budget and the idle timeout, with request bodies whose chunks the tests control."""

import asyncio

from starlette.requests import Request

from pipelines.serve.config import RequestLimits
from pipelines.serve.errors import RequestError
from pipelines.serve.uploads import RequestOptions, UploadReader
from tests.support.endpoint import run_in_event_loop

LIMITS = RequestLimits(max_bytes=100, max_buffered_bytes=200)


class PendingUpload:
    """A request that `reader` is reading. Once complete, it holds its bytes until `release`."""

    def __init__(self, reader):
        self._messages, self._released = asyncio.Queue(), asyncio.Event()
        self.state = "reading"
        self.task = asyncio.create_task(self._read(reader))

    async def send(self, byte_count, is_last=False):
        self._messages.put_nowait({"type": "http.request", "body": bytes(byte_count), "more_body": not is_last})
        for _ in range(10):  # enough event loop iterations for an eviction to take effect
            await asyncio.sleep(0)
        return self

    async def disconnect(self):
        self._messages.put_nowait({"type": "http.disconnect"})
        await self.task

    async def release(self):
        self._released.set()
        await self.task

    async def _read(self, reader):
        request = Request({"type": "http", "headers": [], "query_string": b""}, self._messages.get)
        try:
            async with reader.receive(request, RequestOptions()):
                self.state = "complete"
                await self._released.wait()
        except RequestError as error:
            self.state = error.code


@run_in_event_loop
async def test_complete_uploads_hold_the_budget_until_released():
    reader = UploadReader(LIMITS)
    first, second, third = [await PendingUpload(reader).send(100, is_last=True) for _ in range(3)]
    assert (first.state, second.state, third.state) == ("complete", "complete", "overloaded")
    await first.release()
    assert (await PendingUpload(reader).send(100, is_last=True)).state == "complete"
    assert (await PendingUpload(reader).send(1)).state == "overloaded"


@run_in_event_loop
async def test_upload_that_is_idle_longest_is_evicted():
    reader = UploadReader(LIMITS)
    active, stalled = await PendingUpload(reader).send(90), await PendingUpload(reader).send(99)
    await active.send(9)
    photo = await PendingUpload(reader).send(50, is_last=True)
    assert (active.state, stalled.state, photo.state) == ("reading", "overloaded", "complete")
    assert (await active.send(1, is_last=True)).state == "complete"
    assert (await PendingUpload(reader).send(51, is_last=True)).state == "overloaded"  # evicted bytes are freed once


@run_in_event_loop
async def test_failed_uploads_free_their_bytes():
    reader = UploadReader(LIMITS)
    oversized = await (await PendingUpload(reader).send(100)).send(1)
    disconnected = await PendingUpload(reader).send(100)
    await disconnected.disconnect()
    assert (oversized.state, disconnected.state) == ("too_many_bytes", "invalid_request")
    assert [(await PendingUpload(reader).send(100, is_last=True)).state for _ in range(2)] == ["complete"] * 2


@run_in_event_loop
async def test_idle_timeout_restarts_with_each_chunk_and_ends_with_the_body(monkeypatch):
    now_s = asyncio.get_running_loop().time()
    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now_s)
    reader = UploadReader(LIMITS)
    slow, stalled = await PendingUpload(reader).send(1), await PendingUpload(reader).send(1)
    complete = await PendingUpload(reader).send(1, is_last=True)
    for _ in range(3):
        now_s += 0.6 * LIMITS.upload_idle_timeout_s
        await slow.send(1)
    assert (slow.state, stalled.state, complete.state) == ("reading", "upload_stalled", "complete")
