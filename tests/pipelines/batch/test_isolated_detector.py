import functools
import pickle
from contextlib import closing

import psutil
import pytest

from east_core import Detector, EastError
from east_core.devices import has_gpu
from east_core.model.directory import Model
from pipelines.batch.entries import Entry, EntryKind
from pipelines.batch.planning.tasks import Action, Change
from pipelines.batch.workers.detector_process import load_detector
from pipelines.batch.workers.fetching import FetchedFile, FetchRequest
from pipelines.batch.workers.isolated_detector import IsolatedDetector
from pipelines.batch.workers.memory_limit import DETECTOR_MODULE, MemoryLimit
from tests.support import wait_until
from tests.support.batch import FaultInjectingDetector, make_word_image

pytestmark = pytest.mark.slow


def list_detector_processes():
    return [child for child in psutil.Process().children() if DETECTOR_MODULE in child.cmdline()]


def open_detector(create_detector, timeout_s=600, memory_bytes=8e9):
    return closing(IsolatedDetector(create_detector, timeout_s, 3, MemoryLimit(memory_bytes, memory_bytes)))


def detect_contents(detector, contents):
    request = FetchRequest(0, Entry("uri", EntryKind.NAMED, "uri"), Change(Action.READ))
    files = [FetchedFile(request, None, content) for content in contents]
    return [pickle.loads(row) for _, [(row, _)] in detector.detect_files(files)]


@pytest.mark.parametrize(
    ("faulty_content", "timeout_s", "code", "cause"),
    [
        (b"crash", 600, "crashed", "Segmentation fault"),
        (b"raise", 600, "crashed", "CUDA error"),
        (b"allocate", 600, "crashed", "GB of memory, which exceeds its limit"),
        (b"hang", 3, "timeout", "longer than 3 s"),
    ],
)
def test_detector_failure_affects_only_its_file(faulty_content, timeout_s, code, cause):
    existing_processes = list_detector_processes()
    contents = [make_word_image(1), faulty_content, make_word_image(2) + bytes(20 << 20)]  # exceeds the socket buffer
    with open_detector(FaultInjectingDetector.create_warmed_up, timeout_s, memory_bytes=1e9) as detector:
        before, failed, after = detect_contents(detector, contents)
    assert (failed["error_code"], failed["page"]) == (code, None)
    assert cause in failed["error"]
    assert [(row["width"], len(row["detections"])) for row in (before, after)] == [(161, 1), (162, 1)]
    assert list_detector_processes() == existing_processes


def test_concurrent_files_keep_their_order_and_external_kill_produces_no_error_row():
    existing_processes = list_detector_processes()
    contents = [make_word_image(index) for index in range(20)]
    with open_detector(FaultInjectingDetector.create_warmed_up) as detector:
        detect_contents(detector, contents[:1])
        [child] = set(list_detector_processes()) - set(existing_processes)
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, "the kill")
        rows = detect_contents(detector, contents)
    reference = Detector(threads=1)
    assert rows == [row for content in contents for row in reference.rows(content, "uri")]


def test_model_load_failure_raises():
    with (
        open_detector(functools.partial(Detector, "nowhere")) as detector,
        pytest.raises(EastError, match=r"cannot be loaded .* nowhere: no such model"),
    ):
        detect_contents(detector, [make_word_image(1)])


@pytest.mark.skipif(has_gpu(), reason="requires a machine without a GPU")
def test_unusable_reserved_gpu_raises():
    with pytest.raises(EastError, match="GPU"):
        load_detector("small", Model.open("small").digest, engine="torch", device="gpu")
