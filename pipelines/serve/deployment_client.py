"""Calls from a gateway to the replicas of a deployment."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle, DeploymentResponse, DeploymentResponseGenerator

from pipelines.serve.errors import RequestError

_BROADCAST_TIMEOUT_S = 10


class DeploymentClient:
    """Wraps a deployment handle: retries after a replica dies, and converts Serve's errors to `RequestError`."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle
        self._method_handles: dict[str, DeploymentHandle] = {}
        self._retry_lock = asyncio.Lock()
        self.retry_count = 0

    async def call(self, method: str, *args: Any) -> Any:
        """Call `method(*args)` on one replica, and retry once on another if it dies.

        Raises:
            RequestError: The queue is full, the deployment failed, or both replicas died.
        """
        return await self._run_with_retry(partial(self._call_once, method, *args))

    async def stream(self, method: str, *args: Any) -> AsyncGenerator[Any, None]:
        """Like `call`, for a generator method that yields at least one item. Retries only before the first item."""
        item, response = await self._run_with_retry(partial(self._start_stream, method, *args))
        try:
            yield item
            async for item in response:
                yield item
        except RayActorError:
            raise RequestError("unavailable", "the replica died while processing this request") from None
        finally:
            response.cancel()

    async def broadcast(self, method: str) -> list[Any]:
        """Call `method()` on all running replicas and return the successful results. Does not queue or scale up."""
        try:
            async with asyncio.timeout(_BROADCAST_TIMEOUT_S):
                results = await self._handle.broadcast(method).results_async(return_exceptions=True)
        except DeploymentUnavailableError:
            return []
        except TimeoutError:
            raise RequestError("unavailable", "a replica is not responding") from None
        return [result for result in results if not isinstance(result, BaseException)]

    async def _run_with_retry(self, attempt: Callable[[], Awaitable[Any]]) -> Any:
        try:
            try:
                return await attempt()
            except RayActorError:
                self.retry_count += 1
            # Retries are serialized, so that a file that crashes replicas does not fail other retried requests.
            async with self._retry_lock:
                return await attempt()
        except RayActorError:
            raise RequestError("unavailable", "two replicas died while processing this request") from None
        except BackPressureError:
            raise RequestError("overloaded", "too many requests are waiting; retry shortly") from None
        except DeploymentUnavailableError:
            raise RequestError("unavailable", "the model cannot be loaded; see `serve status`") from None

    async def _call_once(self, method: str, *args: Any) -> Any:
        response = self._get_method_handle(method, stream=False).remote(*args)
        with _cancel_with_task(response):
            return await response

    async def _start_stream(self, method: str, *args: Any) -> tuple[Any, Any]:
        """Return the first item and the generator of the others."""
        response = self._get_method_handle(method, stream=True).remote(*args)
        with _cancel_with_task(response):
            return await anext(response), response

    def _get_method_handle(self, method: str, stream: bool) -> Any:
        if method not in self._method_handles:
            self._method_handles[method] = self._handle.options(
                method_name=method, stream=stream, request_serialization="pickle", response_serialization="pickle"
            )
        return self._method_handles[method]


@contextmanager
def _cancel_with_task(response: DeploymentResponse | DeploymentResponseGenerator) -> Iterator[None]:
    """Stop the work in the replica if the current task is canceled, by a timeout or a client disconnect."""
    try:
        yield
    except asyncio.CancelledError:
        response.cancel()
        raise
