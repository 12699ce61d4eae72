"""Outputs of releases 0.1.0 and 0.2.0, which those releases wrote from the inputs beside them, in S3."""

import base64
import json
import shutil
import zlib
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector

from east_core.detection.result_schema import RESULT_SCHEMA
from pipelines.batch.entries import compute_version
from pipelines.batch.state.migration import has_changed
from pipelines.batch.state.output import list_parts
from pipelines.batch.state.reader import read_part
from pipelines.storage import Location
from tests.support import ROOT
from tests.support.batch import make_word_image, read_rows, write_files
from tests.support.batch_run import make_settings, run_until_killed
from tests.support.object_stores import BUCKET

pytestmark = pytest.mark.slow

SETTINGS = make_settings("new digest", bundled_model="small")
RELEASED_SMALL_DIGEST = "6da93b9e09ee24121e63ee8f4fd376eccd1de6f6728e5bf54b21dcb5d2f6105e"
EXPECTED_WIDTHS = {1: list(range(160, 166)), 2: [*range(160, 164), *range(166, 179)]}


def upload_inputs(format_version):
    source = Location.parse(f"s3://{BUCKET}/format-v{format_version}/batch_inputs")  # the stored rows have this URI
    source.upload(ROOT / f"tests/fixtures/format_v{format_version}/batch_inputs")
    return source, ROOT / f"tests/fixtures/format_v{format_version}/batch_output"


def read_widths(output):
    return sorted(row["width"] for row in read_rows(output) if row["width"])


@pytest.mark.parametrize("scheme", ["file", "s3", "gs", "az"])
@pytest.mark.parametrize("format_version", [1, 2])
def test_output_resumes_without_processing_a_file_again(
    start_run, s3_server, start_object_store, tmp_path, scheme, format_version
):
    source, stored_output = upload_inputs(format_version)
    output = Location.parse(tmp_path)
    if scheme != "file":
        output = Location.parse(f"{start_object_store(scheme).scheme}://{BUCKET}/{tmp_path.name}")
    output.upload(stored_output)
    stored_rows = {row["width"]: row for row in read_rows(stored_output) if row["width"]}

    run = start_run([source], output, SETTINGS).finish()
    assert (run.processed_count, run.changes) == (2, {})
    assert read_widths(output) == EXPECTED_WIDTHS[format_version]
    for row in read_rows(output):
        if stored_row := stored_rows.get(row["width"]):
            assert stored_row["detections"][0].items() <= row["detections"][0].items()
            assert (row["detections"][0]["block"], row["warning_code"], row["text_source"]) == (None, None, None)
    assert all(pq.read_schema(part.open()).equals(RESULT_SCHEMA) for part in list_parts(output))
    assert not start_run([source], output, SETTINGS).tasks


def test_version_1_output_upgrades_at_every_kill_point(start_run, s3_server, output_directory):
    source, stored_output = upload_inputs(1)
    write_files(source, {"1.png": make_word_image(30)})  # the stored plan implies another size
    for write_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(stored_output, output_directory)
        is_complete = run_until_killed(
            lambda: start_run([source], output_directory, SETTINGS, limit=1).finish(), write_count
        )
        assert len(set(read_widths(output_directory))) == len(read_widths(output_directory))
        run = start_run([source], output_directory, SETTINGS).finish()
        assert read_widths(output_directory) == [160, 162, 163, 164, 165, 190]
        assert run.summary["files_by_model"] == {RELEASED_SMALL_DIGEST: 3, "new digest": 3}
        if is_complete:
            break
    assert write_count > 5


def test_shards_of_version_2_are_merged_at_every_kill_point(start_run, s3_server, output_directory):
    """The middle row group of `table.parquet` has no part yet, and shares an ID with the first."""
    source, stored_output = upload_inputs(2)
    for write_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(stored_output, output_directory)
        (output_directory / "part-0001966e6ab3-000004.parquet").unlink()
        is_complete = run_until_killed(lambda: start_run([source], output_directory, SETTINGS), write_count)
        assert len(set(read_widths(output_directory))) == len(read_widths(output_directory))
        assert start_run([source], output_directory, SETTINGS).finish().processed_count == 4
        assert read_widths(output_directory) == EXPECTED_WIDTHS[2]
        if is_complete:
            break
    assert write_count > 15
    assert start_run([source], output_directory, SETTINGS, retry_errors=True).finish().processed_count == 2
    assert "café.png" in [row["member"] for row in read_rows(output_directory)]


def test_modification_times_of_version_2_become_azure_etags(start_run, start_object_store, output_directory):
    """The stored part is given the URIs of new blobs, and the versions that release 0.2.0 computes for them."""
    source = Location.parse(f"{start_object_store('az').scheme}://{BUCKET}/{output_directory.parent.name}")
    write_files(source, {"0.png": make_word_image(0), "1.png": make_word_image(1)})
    times = [
        info.mtime_ns for info in start_object_store("az").get_file_system().get_file_info(FileSelector(source.path))
    ]
    times[1] -= 10**9  # this blob has changed since
    files = sorted(source.walk())
    versions = [compute_version(file._replace(version=str(time))) for file, time in zip(files, times, strict=True)]

    stored_output, name = ROOT / "tests/fixtures/format_v2/batch_output", "part-0001966e6ab3-000000"
    (output_directory / "_plan").mkdir(parents=True)
    shutil.copy(stored_output / "_job.json", output_directory)
    uris = pa.array([file.location.uri for file in files])
    plan = pq.read_table(stored_output / f"_plan/{name}.plan").set_column(0, "uri", uris.cast(pa.binary()))
    pq.write_table(plan, output_directory / f"_plan/{name}.plan")
    stored_part = pq.ParquetFile(stored_output / f"{name}.parquet")
    states = json.dumps([[version, RELEASED_SMALL_DIGEST, 0] for version in versions]).encode()
    footer = {
        b"east.counts": stored_part.metadata.metadata[b"east.counts"],
        b"east.items": base64.b64encode(zlib.compress(states)),
    }
    table = stored_part.read().set_column(0, "uri", uris).replace_schema_metadata(footer)
    pq.write_table(table, output_directory / f"{name}.parquet")

    run = start_run([source], output_directory, SETTINGS).finish()
    assert (run.processed_count, run.changes) == (1, {"changed": 1})


@pytest.mark.parametrize("format_version", [1, 2])
def test_reader_gives_rows_and_versions_without_writing(s3_server, format_version):
    source, stored_output = upload_inputs(format_version)
    files = list(Location.parse(stored_output).walk())
    parts = list(map(read_part, list_parts(Location.parse(stored_output))))
    assert sum(len(table) for part in parts for table in part.iter_tables()) == len(read_rows(stored_output))
    entries = sorted((entry for part in parts for entry in part.read_entries()), key=lambda entry: entry.uri)
    assert len(entries) >= 4
    assert not any(has_changed(entry, Location.parse(entry.uri).stat()) for entry in entries)
    write_files(source, {"0.png": make_word_image(30)})
    assert has_changed(entries[0], Location.parse(entries[0].uri).stat()) is (format_version > 1)  # 1 has no versions
    assert list(Location.parse(stored_output).walk()) == files
