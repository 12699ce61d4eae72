"""One server that scales from zero to two replicas. The last test stops it."""

import json
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from statistics import median

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support import wait_until
from tests.support.endpoint import run_server_process
from tests.support.pages import encode_pil_image

pytestmark = pytest.mark.slow

MAX_QUEUED = 20


@pytest.fixture(scope="module")
def server():
    bounds = ("--min-replicas", 0, "--max-replicas", 2, "--cpus", 1, "--max-queued", MAX_QUEUED)
    with run_server_process(*bounds, "--upscale-delay-s", 0, "--downscale-delay-s", 3) as server:
        yield server


def test_all_processes_listen_on_loopback(server):
    endpoint, process = server
    process_ids = {process.pid} | {child.pid for child in psutil.Process(process.pid).children(recursive=True)}
    listening = [
        entry.laddr for entry in psutil.net_connections() if entry.pid in process_ids and entry.status == "LISTEN"
    ]
    assert ("127.0.0.1", endpoint.port) in listening
    assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


def test_replicas_scale_up_down_to_zero_and_up_again(server, jpeg):
    endpoint, _ = server
    with endpoint.generate_load(jpeg, client_count=8) as responses:
        wait_until(
            lambda: sum(pages > 0 for pages in endpoint.get_metric("east_pages_total")) == 2, "two active replicas"
        )
    assert {response.status for response in responses} == {200}

    wait_until(lambda: not endpoint.get_metric("east_model_info"), "no replica")
    assert {httpx.get(endpoint.url + path, trust_env=False).status_code for path in ("/", "/readyz")} == {200}
    assert {response.status for response in endpoint.post_all([jpeg] * 10, client_count=10)} == {200}


def test_upload_and_response_may_exceed_default_grpc_limit(server):
    noise = [Image.fromarray(page) for page in np.random.default_rng(0).integers(0, 256, (4, 1400, 1400), np.uint8)]
    body = encode_pil_image(noise[0], "TIFF", save_all=True, append_images=noise[1:])
    url = f"{server[0].url}/v1/detect?previews=true&scale=0.1"
    response = httpx.post(url, content=body, timeout=300, trust_env=False)
    assert len(response.json()["pages"]) == 4
    assert min(len(body), len(response.content)) > 4 << 20


def test_overload_returns_results_or_immediate_503(server, jpeg):
    endpoint, _ = server
    capacity = 2 / median(response.seconds for response in endpoint.post_all([jpeg] * 5))  # requests per second
    responses = endpoint.post_all([jpeg] * 300, client_count=150, rate=10 * capacity)
    served, rejected = ([response for response in responses if response.status == status] for status in (200, 503))
    assert len(served) + len(rejected) == len(responses)
    assert len(served) > MAX_QUEUED
    assert {(response.headers["Retry-After"], json.loads(response.body)["error_code"]) for response in rejected} == {
        ("1", "overloaded")
    }
    assert median(response.seconds for response in rejected) < median(response.seconds for response in served)


def test_requests_of_killed_replica_are_retried(server, jpeg):
    endpoint, process = server
    with endpoint.generate_load(jpeg, client_count=6) as responses:
        wait_until(lambda: endpoint.get_metric("east_model_info"), "a replica")
        wait_until(lambda: endpoint.get_metric("east_ongoing_requests") == [6], "requests in progress")
        for replica in list(filter(is_detector_process, psutil.Process(process.pid).children(recursive=True))):
            with suppress(psutil.NoSuchProcess):
                replica.kill()
        wait_until(lambda: sum(endpoint.get_metric("east_retries_total")), "a request to be retried")
    assert {response.status for response in responses} == {200}


def test_sigterm_drains_queue_closes_port_and_exits_0(server, jpeg):
    endpoint, process = server
    descendants = psutil.Process(process.pid).children(recursive=True)
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", endpoint.port))) for _ in range(8)]
        for connection in connections:  # each withholds its last byte, so it stays in progress on a server of any speed
            connection.request("POST", "/v1/detect", jpeg[:-1], {"Content-Length": str(len(jpeg))})
        wait_until(lambda: endpoint.get_metric("east_ongoing_requests") == [len(connections)], "a queue")
        process.terminate()
        wait_until(lambda: is_port_closed(endpoint), "the drain")
        for connection in connections:
            connection.send(jpeg[-1:])
        assert {connection.getresponse().status for connection in connections} == {200}
    assert process.wait() == 0
    wait_until(lambda: not any(map(is_alive, descendants)), "Ray's processes to end")
    assert process.stderr.read() == ""  # including the rejected requests and the killed replica above


def is_port_closed(endpoint):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", endpoint.port)) != 0


def is_detector_process(process):
    with suppress(psutil.NoSuchProcess):
        return "ServeReplica:east:Detector" in " ".join(process.cmdline())


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
