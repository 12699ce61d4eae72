"""On a running cluster: `east serve`, and cluster/serve.yaml as `serve deploy` and a RayService deploy it."""

import json
import shutil
from contextlib import closing
from http.client import HTTPConnection

import httpx
import numpy as np
import pytest
import ray
import yaml
from PIL import Image
from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.schema import ServeDeploySchema
from ray.util import list_named_actors

from east_core.model.directory import Model
from tests.support import ROOT, find_free_port, wait_until
from tests.support.endpoint import EndpointClient, run_server_process
from tests.support.pages import RenderedPage, encode_pil_image

KEY = "key-for-this-test"


def deploy_config(gpus=0, **args):
    """Send the config to Serve's controller, as its REST API does, and wait for the outcome."""
    config = yaml.safe_load((ROOT / "cluster/serve.yaml").read_bytes())
    [application] = config["applications"]
    application["runtime_env"] = {"env_vars": {"EAST_API_KEY": KEY}}
    scaling = application["args"]["scaling"] | {"max_replicas": 1, "gateways": 1, "gpus": gpus}
    application["args"] |= args | {"scaling": scaling}
    _get_global_client().deploy_apps(ServeDeploySchema.model_validate(config))
    wait_until(lambda: serve.status().applications["east"].status != "DEPLOYING", "the deployment")
    return serve.status().applications["east"]


def is_serve_running():
    return any(actor["namespace"] == "serve" for actor in list_named_actors(all_namespaces=True))


@pytest.fixture(scope="module")
def deployed(ray_cluster):
    endpoint = EndpointClient(find_free_port(), {"Authorization": f"Bearer {KEY}"})
    controller_options = yaml.safe_load((ROOT / "cluster/serve.yaml").read_bytes())["controller_options"]
    serve.start(http_options={"host": "127.0.0.1", "port": endpoint.port}, controller_options=controller_options)
    try:
        assert deploy_config().status == "RUNNING"
        wait_until(lambda: set(serve.status().proxies.values()) == {"HEALTHY"}, "the proxy")
        wait_until(lambda: httpx.get(f"{endpoint.url}/readyz", timeout=60, trust_env=False).is_success, "the routes")
        yield endpoint
    finally:
        serve.shutdown()


def test_east_serve_joins_cluster_and_cleans_up(ray_cluster, jpeg):
    address = ray.get_runtime_context().gcs_address
    with run_server_process("--max-replicas", 1, env={"RAY_ADDRESS": address}) as (endpoint, process):
        assert get_quads(endpoint.post_all([jpeg])[0])
        assert is_serve_running()
    assert process.returncode == 0
    wait_until(lambda: not is_serve_running(), "Serve to shut down")


def test_api_key_is_read_from_environment(deployed, jpeg):
    with httpx.Client(base_url=deployed.url, timeout=300, trust_env=False) as client:
        anonymous = client.post("/v1/detect", content=jpeg)
        assert (anonymous.status_code, anonymous.json()["error_code"]) == (401, "unauthorized")
        assert anonymous.headers["WWW-Authenticate"].startswith("Basic")
        client.headers.update(deployed.headers | {"X-Forwarded-For": "192.0.2.1"})
        assert client.post("/v1/detect", content=jpeg).status_code == 200
        assert client.get("/openapi.json").json()["components"]["securitySchemes"]["key"]["scheme"] == "bearer"


@pytest.mark.parametrize("accept", ["application/json", "application/x-ndjson"])
def test_disconnect_behind_the_proxy_stops_the_request(deployed, jpeg, make_blank_pdf, accept):
    before = deployed.get_page_count()
    with closing(HTTPConnection("127.0.0.1", deployed.port)) as connection:
        connection.request("POST", "/v1/detect?dpi=1200", make_blank_pdf(1000), deployed.headers | {"Accept": accept})
        wait_until(lambda: deployed.get_page_count() > before, "the PDF to start")
    assert deployed.wait_for_cancellation(jpeg) < before + 1000


def test_upload_of_many_chunks_passes_the_proxy(deployed, jpeg):
    small, padded = deployed.post_all([jpeg, jpeg + bytes(8 << 20)])
    assert get_quads(padded) == get_quads(small)


def test_response_over_grpc_default_limit_passes_the_proxy(deployed):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3000, 3000, 3), np.uint8))
    with httpx.Client(base_url=deployed.url, headers=deployed.headers, timeout=300, trust_env=False) as client:
        response = client.post("/v1/render", content=encode_pil_image(noise, "JPEG"))
    assert response.status_code == 200
    assert len(response.content) > 4 << 20


def test_rolling_update_drops_no_request(deployed, jpeg, tmp_path):
    old = Model.open("small")
    directory = shutil.copytree(old.path, tmp_path / "new")
    (directory / "config.json").write_text(old.config.model_copy(update={"threshold": 0.8}).model_dump_json())
    new = Model.open(directory)

    with deployed.generate_load(jpeg, client_count=1) as responses:
        assert deploy_config(model=str(directory)).status == "RUNNING"
        wait_until(lambda: deployed.post_all([jpeg])[0].headers["East-Model"] == new.digest, "the new model")
    assert {response.status for response in responses} == {200}
    assert responses[0].headers["East-Model"] == old.digest


@pytest.mark.parametrize("gpus", [0, pytest.param(0.5, marks=pytest.mark.gpu)])
def test_torch_engine_batches_requests_without_changing_results(deployed, gpus):
    assert deploy_config(engine="torch", options={"scale": 1}, gpus=gpus).status == "RUNNING"
    wait_until(lambda: len(deployed.get_metric("east_model_info")) == 1, "the old replica to stop")
    images = [
        encode_pil_image(RenderedPage(480, 256 + 64 * (seed % 2), seed).fill(32).image, "PNG") for seed in range(32)
    ]

    def get_counters():
        return np.array([sum(deployed.get_metric(f"east_engine_{name}_total")) for name in ("calls", "batches")])

    start, sequential = get_counters(), deployed.post_all(images)
    middle, concurrent = get_counters(), deployed.post_all(images, client_count=16)
    calls, batches = get_counters() - middle
    assert (middle - start).tolist() == [32, 32]
    assert calls == 32 > batches
    for one, other in zip(sequential, concurrent, strict=True):
        np.testing.assert_allclose(get_quads(one), get_quads(other), atol=0.5 if gpus else 0.02)


def get_quads(response):
    [row] = json.loads(response.body)["pages"]
    assert row["detections"]
    return [box["quad"] for box in row["detections"]]


def test_request_timeout_returns_504(deployed, make_blank_pdf):
    assert deploy_config(limits={"timeout_s": 0.5}).status == "RUNNING"
    [response] = deployed.post_all([make_blank_pdf(1000)])
    assert (response.status, json.loads(response.body)["error_code"]) == (504, "timeout")
