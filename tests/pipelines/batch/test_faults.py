"""Process kills and storage outages on S3. Set EAST_TEST_KILLS to kill the driver more than twice."""

import os
import random
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from east_core import Detector
from east_core.detection.result_schema import rows_to_table
from pipelines.storage import Location
from tests.support import EAST, wait_until
from tests.support.batch import (
    find_duplicate_rows,
    list_file_names,
    list_part_names,
    make_word_image,
    read_rows,
    read_summary,
    write_files,
)

pytestmark = pytest.mark.slow

KILL_COUNT = int(os.environ.get("EAST_TEST_KILLS", 2))
BAD_FILES = [b"", b"<html>", make_word_image(0)[:200]]


@pytest.fixture
def job(s3, tmp_path):
    batch_job = BatchJobFixture(s3, tmp_path)
    yield batch_job
    batch_job.kill()


class BatchJobFixture:
    """Valid and invalid files in a bucket, their expected rows, and a driver process to inject failures into."""

    def __init__(self, prefix, directory):
        self.source, self.output, self.log, self.driver = f"{prefix}/in", f"{prefix}/out", directory / "log", None

    def upload(self, count):
        files = {f"{n:04}.png": make_word_image(n % 50) if n % 17 else BAD_FILES[n % 3] for n in range(count)}
        write_files(self.source, files | {"notes.txt": b"no image"})
        detector = Detector()
        rows = {data: rows_to_table(detector.rows(data)).to_pylist()[0] for data in set(files.values())}
        self.expected = [rows[data] | {"uri": f"{self.source}/{name}"} for name, data in files.items()]

    def replace_file(self, uri):
        Location.parse(uri).write_bytes(data := make_word_image(77))
        [new_row] = rows_to_table(Detector().rows(data, uri)).to_pylist()
        self.expected = [new_row if row["uri"] == uri else row for row in self.expected]

    def start(self):
        with self.log.open("w") as log:
            command = [EAST, "batch", self.source, "-o", self.output, "--part-files=10", "--workers=2"]
            self.driver = subprocess.Popen(command, stderr=log)

    def wait_for_claim(self):
        record = Location.parse(self.output) / "_job.json"
        before = record.read_bytes()
        wait_until(lambda: record.read_bytes() != before, "the new run's record", 600)

    def wait_for_new_part(self):
        before = len(list_part_names(self.output))
        wait_until(lambda: len(list_part_names(self.output)) > before or self.driver.poll() is not None, "a part", 600)
        assert self.driver.poll() is None, self.log.read_text()

    def kill(self):
        """`kill -9` of the driver and its whole cluster."""
        if self.driver and self.driver.poll() is None:
            driver = psutil.Process(self.driver.pid)
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.driver.wait()

    def find_worker(self):
        """Return a worker process that has a detector process, or None."""
        for process in psutil.Process(self.driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "pipelines.batch.workers.detector_process" in process.cmdline():
                    return process.parent()
        return None

    def check_unfinished(self):
        rows = read_rows(self.output)
        assert not find_duplicate_rows(rows)
        assert all(row in self.expected for row in rows)
        assert len(rows) < len(self.expected)
        return rows

    def check_finished(self):
        assert self.driver.wait(900) == 0, self.log.read_text()
        assert read_rows(self.output) == self.expected
        assert "_SUCCESS" in list_file_names(self.output)
        counts = read_summary(self.output)["counts"]
        assert (counts["files"], counts["skipped"]) == (len(self.expected), 1)


def test_job_resumes_after_random_driver_kills(job):
    job.upload(300 + 100 * KILL_COUNT)
    generator = random.Random(KILL_COUNT)
    for kill in range(KILL_COUNT):
        job.start()
        if kill % 2:  # while it reconciles the output and starts its workers
            job.wait_for_claim()
            time.sleep(generator.uniform(0, 1))
        else:
            job.wait_for_new_part()
            time.sleep(generator.uniform(0, 0.2))
        job.kill()
        finished = job.check_unfinished()
        assert "_SUCCESS" not in list_file_names(job.output)
    job.replace_file(finished[0]["uri"])
    job.start()
    job.check_finished()
    assert read_summary(job.output)["last_run"]["run_pages"] <= len(job.expected) - len(finished) + 1


def test_job_survives_worker_kill_and_storage_outage(job, s3_server):
    job.upload(700)
    job.start()
    job.wait_for_new_part()
    worker = wait_until(job.find_worker, "a worker")
    [detector] = worker.children()
    worker.kill()
    job.wait_for_new_part()
    job.check_unfinished()

    s3_server.stop()
    time.sleep(2)  # the outage
    s3_server.start()
    assert not detector.is_running() or detector.status() == psutil.STATUS_ZOMBIE
    job.check_finished()
