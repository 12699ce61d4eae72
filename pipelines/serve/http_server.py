"""uvicorn's server, with timeouts for clients that stop reading their responses. uvicorn would wait indefinitely."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from pipelines.serve.config import RequestLimits


class HttpServer(uvicorn.Server):
    """Drops a client that reads nothing for `limits.timeout_s`, or during shutdown for the shorter idle timeout."""

    def __init__(self, config: uvicorn.Config, limits: RequestLimits) -> None:
        super().__init__(config)
        self._limits = limits

    async def main_loop(self) -> None:
        with self._enforce_send_timeout(self._limits.timeout_s):
            await super().main_loop()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        with self._enforce_send_timeout(self._limits.upload_idle_timeout_s):
            await super().shutdown(sockets)

    @contextmanager
    def _enforce_send_timeout(self, timeout_s: float) -> Iterator[None]:
        task = asyncio.create_task(self._abort_stalled_connections(timeout_s))
        try:
            yield
        finally:
            task.cancel()

    async def _abort_stalled_connections(self, interval_s: float) -> None:
        previous_sizes: dict[asyncio.Transport, int] = {}
        while True:
            transports = [connection.transport for connection in self.server_state.connections]
            sizes = {transport: transport.get_write_buffer_size() for transport in transports}
            for transport, size in sizes.items():
                if size and size == previous_sizes.get(transport):
                    transport.abort()
            previous_sizes = sizes
            await asyncio.sleep(interval_s)
