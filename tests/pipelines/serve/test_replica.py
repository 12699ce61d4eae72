"""A detector replica in this process, without Ray."""

import asyncio
import io
import threading
from unittest import mock

import pikepdf
import pytest

from east_core import Detector, EastError, build_document
from east_core.model.directory import Model
from pipelines.serve import page_executor, replica
from pipelines.serve.config import ServeConfig
from pipelines.serve.uploads import RequestOptions, Upload
from tests.support import require_executable, wait_until
from tests.support.endpoint import run_in_event_loop


class BlockingRecognizer:
    entered, released = threading.Event(), threading.Event()

    def __call__(self, crops, script):
        self.entered.set()
        self.released.wait()
        return [("", 0.0)] * len(crops)


@pytest.fixture(autouse=True)
def _stub_replica_context(monkeypatch):
    for name in ("serve", "restrict_replica_to_loopback", "configure_process"):
        monkeypatch.setattr(replica, name, mock.Mock())


@run_in_event_loop
async def test_health_check_fails_only_while_a_page_exceeds_the_timeout(jpeg, monkeypatch):
    recognizer = BlockingRecognizer()
    recognizer.released.set()  # for the warm-up
    monkeypatch.setattr(page_executor, "load_recognizer", lambda *_: recognizer)
    detector = replica.DetectorReplica(ServeConfig(recognizer="blocking").resolve_defaults(1, 0))
    recognizer.entered.clear()
    recognizer.released.clear()
    clock = mock.Mock(monotonic=mock.Mock(return_value=0))
    monkeypatch.setattr(page_executor, "time", clock)

    request = asyncio.create_task(detector.detect(Upload(jpeg, None, RequestOptions())))
    try:
        assert await asyncio.to_thread(recognizer.entered.wait, 300)
        clock.monotonic.return_value = 299
        await detector.check_health()
        request.cancel()  # as a timeout does; the thread keeps running
        clock.monotonic.return_value = 301
        with pytest.raises(RuntimeError, match=r"processing for 301 s \(limit: 300 s\)"):
            await detector.check_health()
    finally:
        recognizer.released.set()
    await asyncio.to_thread(wait_until, lambda: not detector._executor.longest_task_duration_s, "the page to finish")
    await detector.check_health()


@pytest.mark.slow
@run_in_event_loop
async def test_searchable_pdf_is_that_of_the_python_api(jpeg):
    require_executable("tesseract")
    detector = replica.DetectorReplica(ServeConfig(recognizer="tesseract").resolve_defaults(1, 0))
    response = await detector.detect(Upload(jpeg, None, RequestOptions(), "application/pdf"))
    assert response.body == build_document(Detector(recognizer="tesseract").rows(jpeg), "pdf", jpeg)

    pikepdf.open(io.BytesIO(response.body)).save(buffer := io.BytesIO(), encryption=pikepdf.Encryption(owner="owner"))
    error = await detector.detect(Upload(buffer.getvalue(), None, RequestOptions(), "application/pdf"))
    assert (error.status, error.code) == (422, "encrypted")


def test_reserved_gpu_that_cannot_be_used_is_an_error():
    with (
        mock.patch("east_core.devices._diagnose_gpu", return_value="no driver"),
        pytest.raises(EastError, match=r"a GPU is required .* no driver"),
    ):
        replica.DetectorReplica(ServeConfig().resolve_defaults(cluster_cpu_count=4, cluster_gpu_count=1))


@run_in_event_loop
async def test_health_check_fails_once_the_cuda_context_has_failed(monkeypatch):
    executor = mock.Mock(longest_task_duration_s=0, detectors=[mock.Mock(model=Model.open("small"))])
    monkeypatch.setattr(page_executor, "PageExecutor", lambda _: executor)
    detector = replica.DetectorReplica(ServeConfig().resolve_defaults(cluster_cpu_count=4, cluster_gpu_count=1))
    cuda_results = [(1 << 30, 1 << 34), RuntimeError("CUDA error: an illegal memory access was encountered")]
    with mock.patch("torch.cuda.mem_get_info", side_effect=cuda_results):
        await detector.check_health()
        with pytest.raises(RuntimeError, match="illegal memory access"):
            await detector.check_health()
