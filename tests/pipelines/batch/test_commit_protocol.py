"""The commit protocol, with the real planner, detector and storage, but without Ray."""

import json
import os
import shutil
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from east_core import EastError
from pipelines.batch.entries import Entry, EntryKind
from tests.support.batch import (
    find_duplicate_rows,
    list_file_names,
    list_part_names,
    make_parquet,
    make_tar,
    make_word_image,
    make_word_images,
    overwrite_keeping_version,
    read_rows,
    write_files,
)
from tests.support.batch_run import intercept_writes, make_settings, run_until_killed
from tests.support.pages import encode_pil_image


@pytest.fixture
def source(tmp_path):
    """Eleven images in every kind of container, a bad file, and two non-image files."""
    directory = tmp_path / "in"
    shard = make_tar(make_word_images(3) | {"000.json": b"{}"})
    write_files(
        directory,
        make_word_images(4) | {"bad.png": bytes(len(make_word_image(9))), "notes.txt": b"?", "shard.tar": shard},
    )
    table = pa.table({"image": list(make_word_images(4).values())})
    pq.write_table(table, directory / "table.parquet", row_group_size=2)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{}, {"limit": 9}, {"retry_errors": True}, {"overwrite": True}], ids=str)
def test_kill_between_any_two_writes_leaves_no_missing_or_duplicate_rows(
    start_run, source, output_directory, tmp_path, flags
):
    start = tmp_path / "start"
    start.mkdir()
    if "retry_errors" in flags or "overwrite" in flags:
        start_run([source], start, part_files=8).finish()
    overwrite_keeping_version(source / "bad.png", make_word_image(9))
    clean = start_run([source], tmp_path / "clean").finish()
    expected = read_rows(tmp_path / "clean")

    for write_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(start, output_directory)
        is_complete = run_until_killed(
            lambda: start_run([source], output_directory, part_files=6, **flags).finish(), write_count
        )
        assert not find_duplicate_rows(read_rows(output_directory))
        resumed = start_run([source], output_directory, retry_errors=True).finish()
        assert (read_rows(output_directory), resumed.counts) == (expected, clean.counts)
        if is_complete:
            break
    assert write_count >= 2


@pytest.mark.slow
def test_duplicate_inputs_are_processed_once(start_run, source, output_directory):
    (source / os.fsdecode(b"re\xe7u.png")).write_bytes(make_word_image(5))
    run = start_run([source, source / "000.png", source / "*.tar", source / "table.parquet"], output_directory).finish()
    assert run.counts == {"files": 13, "pages": 12, "detections": 12, "errors": 1, "skipped": 2}
    assert len(read_rows(output_directory)) == 13


def test_samples_and_remainder_cover_each_member_once(start_run, tmp_path, output_directory):
    shards = write_files(
        tmp_path / "in", {f"{name}.tar": make_tar(make_word_images(5, name) | {"x.txt": b""}) for name in "ab"}
    )
    assert start_run([shards], output_directory, limit=3).finish().processed_count == 3
    assert start_run([shards], output_directory, limit=4).finish().processed_count == 4
    rest = start_run([shards], output_directory).finish()
    assert (rest.processed_count, rest.counts["skipped"]) == (3, 2)
    assert [row["member"] for row in read_rows(output_directory)] == [
        *make_word_images(5, "a"),
        *make_word_images(5, "b"),
    ]


def test_retry_processes_only_failed_and_unreached_files(start_run, tmp_path, output_directory):
    members = {"0.png": make_word_image(0), "0.json": b"{}", "1.png": make_word_image(1), "2.png": make_word_image(2)}
    shard = make_tar(members | {"2.json": b"{}"})
    files = {"a.png": make_word_image(3), "b.png": make_word_image(4), "c.png": b"?", "shard.tar": shard}
    source = write_files(tmp_path / "in", files)
    corrupt_shard = shard.replace(make_word_image(1), bytes(len(make_word_image(1)))).replace(b"2.png", b"?.png")
    overwrite_keeping_version(source / "b.png", bytes(len(files["b.png"])))
    overwrite_keeping_version(source / "shard.tar", corrupt_shard)
    assert start_run([source], output_directory, part_files=99).finish().counts["errors"] == 4

    for name in ("b.png", "shard.tar"):
        overwrite_keeping_version(source / name, files[name])
    retry = start_run([source], output_directory, retry_errors=True).finish()
    assert retry.processed_count == 4
    assert retry.counts == {"files": 6, "pages": 5, "detections": 5, "errors": 1, "skipped": 2}
    assert [row["width"] for row in read_rows(output_directory)] == [163, 164, None, 160, 161, 162]


def test_retry_keeps_successful_pages_of_deleted_files(start_run, tmp_path, output_directory):
    pages = [Image.new("L", (64, 64))] * 2
    scan = encode_pil_image(pages[0], "TIFF", save_all=True, append_images=pages[1:])[:-1000]
    source = write_files(
        tmp_path / "in", {"scan.tif": scan, "shard.tar": make_tar({"a.png": make_word_image(0), "b.png": b"?"})}
    )
    write_files(source, {"notes.txt": b""})
    start_run([source], output_directory).finish()
    before = read_rows(output_directory)
    assert [bool(row["error"]) for row in before] == [False, True, False, True]

    (source / "scan.tif").unlink()
    (source / "shard.tar").unlink()
    start_run([source], output_directory, retry_errors=True).finish()
    assert read_rows(output_directory) == before


def test_retry_keeps_the_rows_of_members_with_the_same_id(start_run, tmp_path, output_directory):
    shard = make_parquet({"id": ["a", "a", "b"], "image": [make_word_image(0), b"?", make_word_image(1)]})
    source = write_files(tmp_path / "in", {"a.parquet": shard})
    start_run([source], output_directory).finish()
    assert start_run([source], output_directory, retry_errors=True).finish().processed_count == 2
    rows = [(row["member"], row["width"], row["error_code"]) for row in read_rows(output_directory)]
    assert rows == [("a", 160, None), ("a", None, "unsupported_format"), ("b", 161, None)]


def test_tasks_are_idempotent(start_run, source, output_directory):
    run = start_run([source], output_directory).finish()
    before, done = read_rows(output_directory), run.processed_count
    assert run.process_tasks(run.tasks).processed_count == done
    retry = start_run([source], output_directory, retry_errors=True).finish()
    retry.process_tasks(retry.tasks)
    assert read_rows(output_directory) == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("has_part", [False, True], ids=["creates", "replaces"])
def test_superseded_worker_cannot_overwrite_a_newer_part(start_run, tmp_path, output_directory, overwrite, has_part):
    """The later run starts and finishes between the worker's check of the claim and its write."""
    source = write_files(tmp_path / "in", {"a.png": make_word_image(0)})
    if has_part:
        start_run([source], output_directory).finish()
    write_files(source, {"a.png": make_word_image(1)})
    superseded, successors = start_run([source], output_directory), []

    def run_successor(location):
        if not successors:
            successors.append(location)
            write_files(source, {"a.png": make_word_image(2)})
            start_run([source], output_directory, overwrite=overwrite).finish()

    with intercept_writes(run_successor), pytest.raises(EastError, match="has taken over"):
        superseded.finish()
    assert successors[0].name.startswith("part-")
    assert [row["width"] for row in read_rows(output_directory)] == [162]


def test_late_plan_of_a_superseded_driver_adds_no_duplicates(start_run, tmp_path, output_directory):
    source = write_files(tmp_path / "in", make_word_images(1))
    superseded = start_run([source], output_directory)
    write_files(source, make_word_images(2))
    start_run([source], output_directory).finish()
    superseded.output.write_plan(1, [Entry(f"{source}/001.png", EntryKind.FOUND, str(source))])
    assert start_run([source], output_directory).finish().processed_count == 0
    assert [row["width"] for row in read_rows(output_directory)] == [160, 161]


def test_changed_settings_are_rejected_without_deleting_results(start_run, source, output_directory):
    start_run([source], output_directory, make_settings(dpi=200)).finish()
    before = list_file_names(output_directory)
    with pytest.raises(EastError, match=r"settings: dpi was 200 and is now 300\. .* --overwrite"):
        start_run([source], output_directory, make_settings(dpi=300))
    assert list_file_names(output_directory) == before

    old_parts = list_part_names(output_directory)
    (output_directory / "README").touch()
    start_run([source], output_directory, make_settings(dpi=300), overwrite=True)
    assert list_file_names(output_directory) == before - set(old_parts) | {"README"}


def test_foreign_files_are_never_modified(start_run, source, output_directory):
    for target in (source, source / "000.png"):
        with pytest.raises(EastError, match="did not write"):
            start_run([source / "001.png"], target, overwrite=True)

    start_run([source], output_directory)
    (output_directory / "part-0000aaaaaaaa-000000.parquet").touch()
    with pytest.raises(EastError, match="a part of another job"):
        start_run([source], output_directory)

    (output_directory / "_job.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(EastError, match="format version 99"):
        start_run([source], output_directory, overwrite=True)


@pytest.mark.slow
def test_part_size_grows_with_job_size(start_run, tmp_path):
    manifest = tmp_path / "files.txt"
    manifest.write_text("".join(f"{number}.png\n" for number in range(30_000)))
    sizes = [task.weight for task in start_run([manifest], tmp_path / "out", part_files=2000).tasks]
    assert (sum(sizes), max(sizes), min(sizes)) == (30_000, 2000, 16)
    assert len(sizes) < 50
