"""Runs `east serve` on loopback and generates load for it. The benchmarks use this module too."""

import asyncio
import functools
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support import wait_until

_TIMEOUT_S = 600


class TimedResponse(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes
    seconds: float


@dataclass
class EndpointClient:
    port: int
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def post_all(
        self, bodies: Iterable[bytes], client_count: int = 1, rate: float | None = None
    ) -> list[TimedResponse]:
        """Post each body once, from `client_count` connections: closed-loop, or at most `rate` per second."""
        indexed_bodies, lock, started = enumerate(bodies), threading.Lock(), time.perf_counter()
        responses: dict[int, TimedResponse] = {}

        def take_next() -> tuple[int, bytes] | None:
            with lock:
                return next(indexed_bodies, None)

        def run_client(_: int) -> None:
            with self._connect() as connection:
                for index, body in iter(take_next, None):
                    if rate:
                        time.sleep(max(0, started + index / rate - time.perf_counter()))
                    responses[index] = self._send_request(connection, "POST", "/v1/detect", body)

        with ThreadPoolExecutor(client_count) as pool:
            list(pool.map(run_client, range(client_count)))
        return [responses[index] for index in sorted(responses)]

    def post_all_successfully(self, bodies: Iterable[bytes], client_count: int = 1) -> list[TimedResponse]:
        """Like `post_all`, but raise RuntimeError unless every status is 200."""
        responses = self.post_all(bodies, client_count)
        if failed := [response for response in responses if response.status != 200]:
            raise RuntimeError(f"{len(failed)} requests failed, the first with {failed[0].status} {failed[0].body!r}")
        return responses

    @contextmanager
    def generate_load(self, body: bytes, client_count: int) -> Iterator[list[TimedResponse]]:
        """Keep `client_count` requests in progress inside the context. The list is filled on exit."""
        done, responses = threading.Event(), []
        with ThreadPoolExecutor(1) as background:
            future = background.submit(
                self.post_all, itertools.takewhile(lambda _: not done.is_set(), itertools.repeat(body)), client_count
            )
            try:
                yield responses
            finally:
                done.set()
            responses += future.result()

    def get_metric(self, name: str, **labels: str) -> list[float]:
        """Return the values of the series that have this name and these labels."""
        with self._connect() as connection:
            text = self._send_request(connection, "GET", "/metrics").body.decode()
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]

    def get_page_count(self) -> float:
        """Return how many pages all replicas have processed."""
        return sum(self.get_metric("east_pages_total"))

    def wait_for_cancellation(self, image: bytes) -> float:
        """Assert that the work for disconnected clients stops, and return the page count at that time."""
        wait_until(lambda: self.get_metric("east_ongoing_requests") == [0], "the gateway to cancel the requests")
        self.post_all([image] * 2)  # queued behind the pages that were already running
        page_count = self.get_page_count()
        self.post_all([image] * 3)
        assert self.get_page_count() == page_count + 3
        return page_count

    def _connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT_S))

    def _send_request(
        self, connection: HTTPConnection, method: str, path: str, body: bytes | None = None
    ) -> TimedResponse:
        started = time.perf_counter()
        connection.request(method, path, body, self.headers)
        response = connection.getresponse()
        return TimedResponse(response.status, response.headers, response.read(), time.perf_counter() - started)


@contextmanager
def run_server_process(
    *flags: object, env: dict[str, str] | None = None
) -> Iterator[tuple[EndpointClient, subprocess.Popen[str]]]:
    """Run `east serve` on a free port until the block ends."""
    command = [str(Path(sys.executable).with_name("east")), "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield EndpointClient(_read_port(process.stderr or [])), process
        finally:
            process.terminate()


def run_in_event_loop(test):
    """Decorate an async test. It runs on its own thread, because Playwright keeps a loop running on the main one."""

    @functools.wraps(test)
    def run_test(**fixtures):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, test(**fixtures)).result()

    return run_test


def _read_port(lines: Iterable[str]) -> int:
    output = ""
    for line in lines:
        output += line
        if match := re.search(r"http://127\.0\.0\.1:(\d+)", line):
            return int(match[1])
    raise RuntimeError(f"east serve did not start: {output}")
