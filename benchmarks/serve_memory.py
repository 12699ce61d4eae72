"""The peak memory of any process of `east serve` under the most demanding requests that its default limits accept."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import httpx
import psutil
import pypdfium2 as pdfium

from benchmarks.harness import Comparison
from pipelines.serve.config import RequestLimits
from tests.support.endpoint import EndpointClient, run_server_process
from tests.support.pages import RenderedPage, encode_pil_image

TARGET_MB = 1500
STALLED_UPLOAD_COUNT = 20
REQUESTS = (  # (page count, path), all with a full A4 page that was scanned at 300 dpi
    (1, "detect?crops=true&crop_height=512"),
    (1, "detect?scale=2.84&cell_threshold=0.05&threshold=0"),
    (1, "detect?dpi=1200&cell_threshold=0.05&previews=true"),
    (1, "detect?dpi=715&scale=1&cell_threshold=0.05&threshold=0"),
    (1, "detect?dpi=1200&crops=true&crop_margin=0"),
    (1, "render?dpi=1200"),
    (12, "detect?crops=true&crop_margin=0"),
    (100, "detect?scale=0.05&dpi=150&previews=true"),
)


def run(work: Path) -> Iterator[Comparison]:
    page = RenderedPage(2480, 3508).fill(42).image
    pdf, photo = encode_pil_image(page, "PDF", resolution=300), encode_pil_image(page.crop((0, 0, 1280, 720)), "JPEG")
    with run_server_process("--max-replicas", 1) as (endpoint, process):
        server = psutil.Process(process.pid)
        endpoint.post_all([pdf] * 4, client_count=4)  # grows the network's memory arenas, as earlier traffic would
        for page_count, path in REQUESTS:
            body = _repeat_page(pdf, page_count)
            response = httpx.post(f"{endpoint.url}/v1/{path}", content=body, timeout=None, trust_env=False)
            note = f"status {response.status_code}, {len(response.content) / 1e6:.1f} MB"
            yield Comparison(f"{page_count} x A4, {path}", _pop_peak_mb(server), TARGET_MB, "limit", "MB", note=note)
        note = f"status {_post_beside_stalled_uploads(endpoint, photo)}"
        case = f"A photo beside {STALLED_UPLOAD_COUNT} stalled uploads of max_bytes"
        yield Comparison(case, _pop_peak_mb(server), TARGET_MB, "limit", "MB", note=note)


def _repeat_page(pdf: bytes, page_count: int) -> bytes:
    """Return a PDF with `page_count` copies of the first page of `pdf`, which share its image."""
    document, buffer = pdfium.PdfDocument.new(), io.BytesIO()
    document.import_pages(pdfium.PdfDocument(pdf), [0] * page_count)
    document.save(buffer)
    return buffer.getvalue()


def _post_beside_stalled_uploads(endpoint: EndpointClient, body: bytes) -> int:
    """Return the status of a request that is sent while uploads of the maximum size lack their last byte."""
    incomplete_body = bytes(RequestLimits().max_bytes - 1)
    with ExitStack() as stack:
        for _ in range(STALLED_UPLOAD_COUNT):
            connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", endpoint.port)))
            connection.request("POST", "/v1/detect", incomplete_body, {"Content-Length": str(len(incomplete_body) + 1)})
        return endpoint.post_all([body])[0].status


def _pop_peak_mb(server: psutil.Process) -> float:
    """Return the highest peak resident size among `server` and its descendants, and reset their peaks. Linux only."""
    peaks_kib = []
    for process in (server, *server.children(recursive=True)):
        with suppress(OSError):
            peaks_kib += map(int, re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return max(peaks_kib) * 1024 / 1e6
