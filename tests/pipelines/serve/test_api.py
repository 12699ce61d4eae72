import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from select import select

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings, strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from east_core import Detector, Options, build_document
from east_core.detection.rows import serialize_row
from east_core.imaging.decoding import decode_image
from pipelines.serve.page_images import encode_preview
from tests.support import EAST, wait_until
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
JSON_LINES = {"Accept": "application/x-ndjson"}
THUMBNAIL = encode_pil_image(RenderedPage(128, 64).line(8, 12, 32, ["north"]).image, "PNG")


@pytest.fixture(scope="module")
def detector():
    return Detector()


def detect_rows(detector, data, uri=None, **options):
    return [json.loads(serialize_row(row)) for row in detector.rows(data, uri, options=Options(**options))]


def get_error(response):
    assert response.json()["error"]
    return response.status_code, response.json()["error_code"]


def test_raw_body_and_form_match_python_api(client, detector, rendered_page, jpeg):
    raw = client.post("/v1/detect", content=jpeg, headers={"Content-Type": "application/x-www-form-urlencoded"})
    form = client.post("/v1/detect", files={"image": ("reçu 100%.jpg", jpeg)})
    assert raw.json() == {"pages": detect_rows(detector, jpeg)}
    assert form.json() == {"pages": detect_rows(detector, jpeg, "reçu 100%.jpg")}
    assert raw.headers["East-Model"] == detector.model.digest
    assert (
        compute_f_score(np.array([box["quad"] for box in raw.json()["pages"][0]["detections"]]), rendered_page.quads)
        > 0.9
    )


def test_accept_selects_a_document_and_failed_pages_are_counted(client, detector, jpeg, pdf_with_oversized_page):
    alto = {"Accept": "application/alto+xml"}
    response = client.post("/v1/detect", content=jpeg, headers=alto)
    assert response.headers["Content-Type"] == alto["Accept"]
    assert response.content == build_document(detector.rows(jpeg), "alto")
    assert client.post("/v1/detect", content=pdf_with_oversized_page, headers=alto).headers["East-Failed-Pages"] == "1"
    response = client.post("/v1/detect", content=jpeg, headers={"Accept": "application/pdf"})
    assert get_error(response) == (406, "not_acceptable")


def test_options_are_read_from_query_and_form(client, detector, jpeg):
    response = client.post(
        "/v1/detect", params={"scale": "1,1.5", "lines": "True"}, data={"crops": "1"}, files={"file": ("a", jpeg)}
    )
    assert response.json()["pages"] == detect_rows(detector, jpeg, "a", scale=(1, 1.5), lines=True, crops=True)


def test_server_flags_set_request_defaults(client, make_blank_pdf):
    assert client.post("/v1/detect", content=make_blank_pdf(1)).json()["pages"][0]["dpi"] == 150
    assert client.post("/v1/detect?dpi=72", content=make_blank_pdf(1)).json()["pages"][0]["dpi"] == 72
    model = client.get("/v1/model").json()
    assert (model["name"], model["options"]["dpi"], model["limits"]["max_pages"]) == ("small", 150, 500)


def test_previews_are_downscaled(client, make_blank_pdf):
    [row] = client.post("/v1/detect?previews=true&dpi=400&scale=0.1", content=make_blank_pdf(1)).json()["pages"]
    assert row["width"] == 1600
    assert decode_image(base64.b64decode(row["preview"])).shape == (1414, 1414, 3)


def test_previews_of_long_files_share_a_pixel_budget():
    preview = encode_preview(np.zeros((2000, 1000, 3), np.uint8), page_count=240)
    assert decode_image(preview).shape == (1000, 500, 3)


def test_json_lines_has_the_rows_of_the_json_response(client, detector, pdf_with_oversized_page):
    expected = client.post("/v1/detect", content=pdf_with_oversized_page).json()["pages"]
    response = client.post("/v1/detect", content=pdf_with_oversized_page, headers=JSON_LINES)
    assert [row["error_code"] for row in expected] == [None, "too_many_pixels", None]
    assert list(map(json.loads, response.iter_lines())) == expected
    assert (response.headers["East-Page-Count"], response.headers["East-Model"]) == ("3", detector.model.digest)
    assert get_error(client.post("/v1/detect", content=b"text", headers=JSON_LINES)) == (415, "unsupported_format")


def test_json_lines_starts_before_the_last_page_and_stops_on_disconnect(endpoint, client, jpeg, make_blank_pdf):
    before = endpoint.get_page_count()
    with client.stream("POST", "/v1/detect?dpi=1200", content=make_blank_pdf(500), headers=JSON_LINES) as response:
        assert json.loads(next(response.iter_lines()))["page"] == 0
    assert endpoint.wait_for_cancellation(jpeg) < before + 100


def test_response_over_max_response_bytes_is_rejected(client, rendered_page):
    tiff = encode_pil_image(
        rendered_page.image, "TIFF", save_all=True, append_images=[rendered_page.image] * 19, compression="tiff_lzw"
    )
    url = "/v1/detect?crops=true&crop_height=128"
    response = client.post(url, content=tiff)
    assert get_error(response) == (413, "too_many_bytes")
    assert "max_response_bytes" in response.json()["error"]

    *lines, last_line = client.post(url, content=tiff, headers=JSON_LINES).iter_lines()
    assert 2_000_000 < sum(map(len, lines)) <= 3_000_000
    assert (json.loads(last_line)["page"], json.loads(last_line)["error"]) == (None, response.json()["error"])


def test_crops_over_max_crop_pixels_are_rejected(client):
    dense_page = encode_pil_image(RenderedPage(1280, 960).fill(24).image, "PNG")
    response = client.post("/v1/detect?crops=true&crop_height=512", content=dense_page)
    assert get_error(response) == (413, "too_many_pixels")
    assert "100,000,000 (max_crop_pixels)" in response.json()["error"]


def test_render_returns_the_requested_page_at_the_size_of_its_row(client, rendered_page, pdf_with_oversized_page):
    def render(page_index):
        return client.post(f"/v1/render?page={page_index}", content=pdf_with_oversized_page)

    pixels = decode_image(render(2).content)
    assert np.abs(pixels.astype(int) - np.asarray(rendered_page.image.convert("RGB"))).mean() < 5
    assert get_error(render(1)) == (413, "too_many_pixels")
    assert get_error(render(3)) == (422, "invalid_options")


def test_cross_origin_request_is_rejected(client, jpeg):
    headers = {"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}
    assert get_error(client.post("/v1/detect", content=jpeg, headers=headers)) == (403, "cross_origin")


def test_photo_is_served_while_stalled_uploads_fill_the_budget(endpoint, client, jpeg):
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", endpoint.port))) for _ in range(20)]
        for connection in connections:  # ten of them fill the budget
            connection.putrequest("POST", "/v1/detect")
            connection.putheader("Content-Length", 2_000_000)
            connection.endheaders(bytes(1_999_999))
        sockets = [connection.sock for connection in connections]
        wait_until(lambda: len(select(sockets, [], [], 0)[0]) >= 10, "the uploads over the budget to be dropped")
        assert client.post("/v1/detect", content=jpeg).status_code == 200
        dropped = next(connection for connection in connections if select([connection.sock], [], [], 0)[0])
        assert dropped.getresponse().status == 503


def test_concurrent_requests_match_east_detect(client, shared_directory, east):
    cases = shared_directory / "cases"
    max_pixels = client.get("/v1/model").json()["limits"]["max_pixels"]
    flags = ("--dpi", 200, "--scale", 0.3, "--max-pixels", max_pixels)  # test_cases.py runs them at the defaults
    names = json.loads((cases / "expected.json").read_bytes())
    detected = [
        json.loads(line) for line in east("detect", *flags, *(cases / name for name in names)).stdout.splitlines()
    ]
    assert sum(bool(row["detections"]) for row in detected) > 10

    def post(name):
        return client.post("/v1/detect?dpi=200&scale=0.3", content=(cases / name).read_bytes())

    with ThreadPoolExecutor(16) as pool:
        for name, response in zip(names, pool.map(post, names), strict=True):
            expected = [row | {"uri": None} for row in detected if row["uri"] == str(cases / name)]
            assert response.json()["pages"] == expected, name
            assert response.is_client_error == bool(names[name].get("error")), name


@pytest.mark.parametrize(
    "query", ["threshold=2", "threshold=nan", "treshold=0.5", "recognizer=os:getcwd", "scale=big", "dpi=72&dpi=96"]
)
def test_error_names_the_invalid_option(client, jpeg, query):
    response = client.post(f"/v1/detect?{query}", content=jpeg)
    assert get_error(response) == (422, "invalid_options")
    assert response.json()["error"].startswith(query.partition("=")[0])


def test_invalid_files_return_their_status_codes(client, jpeg, make_blank_pdf):
    def post(body, query=""):
        return get_error(client.post(f"/v1/detect?{query}", content=body))

    assert post(b"") == (422, "empty")
    assert post(jpeg[:2000]) == (422, "corrupt")
    assert post(b"plain text") == (415, "unsupported_format")
    assert post(make_blank_pdf(501)) == (413, "too_many_pages")
    assert post(make_blank_pdf(1), "dpi=1200&scale=8") == (413, "too_many_pixels")


def test_max_bytes_is_enforced_during_upload(endpoint, client):
    assert get_error(client.post("/v1/detect", files={"file": bytes(2_000_001)})) == (413, "too_many_bytes")
    with closing(HTTPConnection("127.0.0.1", endpoint.port, timeout=120)) as connection:
        connection.putrequest("POST", "/v1/detect")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n%s" % (3_000_000, bytes(2_000_001)))  # the rest is never sent
        assert connection.getresponse().status == 413


def test_invalid_form_is_rejected(client, jpeg):
    two = client.post("/v1/detect", files=[("file", jpeg), ("file", jpeg)])
    broken = client.post("/v1/detect", content=jpeg, headers={"Content-Type": "multipart/form-data; boundary=x"})
    assert get_error(two) == get_error(broken) == (422, "invalid_request")


def test_client_supplied_path_is_not_opened(client, jpeg, tmp_path):
    path = tmp_path / "private.jpg"
    path.write_bytes(jpeg)
    assert get_error(client.post("/v1/detect", content=str(path))) == (415, "unsupported_format")
    assert get_error(client.post("/v1/detect", files={"file": (None, str(path))})) == (422, "invalid_request")
    assert get_error(client.post("/v1/detect", files={"file": (str(path), b"")})) == (422, "empty")


@pytest.mark.parametrize("forwarded_for", ["127.0.0.1", "192.0.2.1"])
def test_forwarded_client_can_access_only_probes(client, jpeg, forwarded_for):
    client.headers["X-Forwarded-For"] = forwarded_for
    assert get_error(client.post("/v1/detect", content=jpeg)) == (403, "not_local")
    assert {client.get(path).status_code for path in ("/", "/docs", "/metrics", "/v1/model")} == {403}
    assert {client.get(path).status_code for path in ("/healthz", "/readyz")} == {200}


def test_long_pdfs_do_not_block_other_requests_and_stop_on_disconnect(endpoint, client, jpeg, make_blank_pdf):
    before, pdf = endpoint.get_page_count(), make_blank_pdf(500)
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", endpoint.port))) for _ in range(4)]
        for connection in connections:
            connection.request("POST", "/v1/detect", pdf)
        wait_until(lambda: endpoint.get_page_count() > before + 8, "the PDFs to start")
        assert client.post("/v1/detect", content=jpeg).status_code == 200
        assert not select([connection.sock for connection in connections], [], [], 0)[0]
    assert endpoint.wait_for_cancellation(jpeg) < before + 500


def test_metrics_count_requests_by_status(endpoint, jpeg):
    def get_counts():
        return np.array([sum(endpoint.get_metric("east_requests_total", status=status)) for status in ("200", "415")])

    before = get_counts()
    endpoint.post_all([jpeg, jpeg, b"plain text"])
    assert (get_counts() - before).tolist() == [2, 1]
    assert sum(endpoint.get_metric("east_engine_calls_total")) >= 2
    assert endpoint.get_metric("process_resident_memory_bytes", role="gateway")


def test_port_in_use_and_unknown_model_print_one_line_errors(endpoint):
    port_in_use, unknown_model = (
        subprocess.run([EAST, "serve", *flags], capture_output=True, text=True)
        for flags in (["--port", str(endpoint.port)], ["--port", "0", "--model", "tiny"])
    )
    assert (port_in_use.returncode, unknown_model.returncode) == (1, 1)
    assert port_in_use.stderr.startswith(f"east: port {endpoint.port} is in use")
    assert unknown_model.stderr.startswith("east: tiny: no such model")
    assert len(port_in_use.stderr.splitlines()) == len(unknown_model.stderr.splitlines()) == 1


@pytest.fixture(scope="module")
def document(endpoint):
    return schemathesis.openapi.from_url(f"{endpoint.url}/openapi.json")


def test_responses_conform_to_openapi_document(document, client, jpeg):
    response = client.post("/v1/detect?crops=true&previews=true", content=jpeg)
    assert response.status_code == 200
    document["/v1/detect"]["POST"].validate_response(response)
    for path in set(document) - {"/v1/detect", "/v1/render"}:  # these take no input
        document[path]["GET"].Case().call_and_validate(checks=CHECKS)


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(data=strategies.data())
def test_schemathesis_finds_no_500(document, mode, data):
    case = data.draw(document["/v1/detect"]["POST"].as_strategy(generation_mode=mode))
    if data.draw(strategies.booleans()):  # random bytes never reach the detector
        case.body, case.media_type = THUMBNAIL, "application/octet-stream"
    case.call_and_validate(checks=CHECKS, timeout=300)
