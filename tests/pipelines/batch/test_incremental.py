"""Reruns over inputs that change, vanish or fail to be read."""

import os
import shutil
from itertools import count
from unittest import mock

import pytest

from east_core import EastError, ErrorCode
from pipelines.storage import Location
from tests.support.batch import (
    fail_reads,
    find_duplicate_rows,
    make_parquet,
    make_shard,
    make_word_image,
    make_word_images,
    read_rows,
    write_files,
)
from tests.support.batch_run import run_until_killed


def read_widths(output):
    """Return each row's width or error code, by file name or member."""
    rows = read_rows(output)
    assert not find_duplicate_rows(rows)
    return {row["member"] or row["uri"].rpartition("/")[2]: row["width"] or row["error_code"] for row in rows}


@pytest.mark.slow
def test_every_kill_point_of_an_update_leaves_no_duplicates_and_resumes(start_run, tmp_path, output_directory):
    """The members of both shards change their order. `a.tar` was started by a sample."""
    source, snapshot = tmp_path / "in", tmp_path / "snapshot"
    write_files(source, {"a.tar": make_shard("a.tar", [0, 1])})
    start_run([source], snapshot, limit=1).finish()
    write_files(source, make_word_images(3) | {"a.parquet": make_shard("a.parquet", [0, 1, 2])})
    start_run([source], snapshot, part_files=2).finish()
    write_files(source, {name: make_shard(name, [2, 1, 0]) for name in ("a.tar", "a.parquet")})
    write_files(source, {"000.png": make_word_image(7), "new.png": make_word_image(8)})
    (source / "001.png").unlink()
    start_run([source], tmp_path / "fresh").finish()

    def update_output():
        start_run([source], output_directory, part_files=2, prune=True).finish()

    for write_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(snapshot, output_directory)
        is_complete = run_until_killed(update_output, write_count)
        assert not find_duplicate_rows(read_rows(output_directory))
        start_run([source / "002.png"], output_directory).finish()  # completes planned parts without listing shards
        assert not find_duplicate_rows(read_rows(output_directory))
        update_output()
        assert read_rows(output_directory) == read_rows(tmp_path / "fresh")
        if is_complete:
            break
    assert write_count > 6


@pytest.mark.parametrize("is_manifest", [False, True])
def test_rerun_fetches_only_new_and_changed_files(start_run, s3, output_directory, is_manifest):
    files = make_word_images(4) | {"late": b"", "a.tar": make_shard("a.tar", [4])}
    write_files(f"{s3}/in", files)
    write_files(s3, {"m.txt": "".join(f"in/{name}\n" for name in [*files, "new.png"]).encode()})
    inputs = [f"{s3}/m.txt" if is_manifest else f"{s3}/in"]
    start_run(inputs, output_directory).finish()

    changed_files = {"000.png": make_word_image(10), "late": make_word_image(11), "new.png": make_word_image(12)}
    write_files(f"{s3}/in", changed_files | {"a.tar": make_shard("a.tar", [4, 5])})
    Location.parse(f"{s3}/in/003.png").delete()
    rerun = start_run(inputs, output_directory).finish()
    assert (rerun.processed_count, rerun.changes) == (5, {"changed": 3, "gone": 1})
    expected = {"000.png": 170, "001.png": 161, "002.png": 162, "003.png": 163, "4.png": 164, "5.png": 165}
    assert read_widths(output_directory) == expected | {"late": 171, "new.png": 172}

    unchanged = start_run(inputs, output_directory).finish()
    assert (unchanged.tasks, unchanged.changes) == ([], {"gone": 1})
    assert start_run(inputs, output_directory, prune=True).finish().changes == {"pruned": 1}
    assert read_widths(output_directory).get("003.png") == ("not_found" if is_manifest else None)


@pytest.mark.parametrize("name", ["a.png", "a.tar", "a.zip", "a.parquet"])
@pytest.mark.parametrize("failure", ["first read", "later read", "absent directory"])
def test_failed_read_retains_rows_and_next_run_processes_the_file(start_run, tmp_path, output_directory, name, failure):
    def write_version(index):
        write_files(
            tmp_path / "in", {name: make_word_image(index) if name == "a.png" else make_shard(name, [0, index])}
        )

    write_version(1)
    start_run([tmp_path / "in"], output_directory).finish()
    rows = read_rows(output_directory)
    write_version(2)
    rerun = start_run([tmp_path / "in"], output_directory, prune=True)
    min_offset = 1024 if failure == "later read" and name != "a.png" else 0
    if failure == "absent directory":
        (tmp_path / "in").rename(tmp_path / "absent")
    with fail_reads(lambda path, offset: path.endswith(f"/in/{name}") and offset >= min_offset):
        assert rerun.finish().changes == {"unverified": 1}
    assert read_rows(output_directory) == rows

    if failure == "absent directory":
        (tmp_path / "absent").rename(tmp_path / "in")
    assert start_run([tmp_path / "in"], output_directory).finish().changes == {"changed": 1}
    assert read_rows(output_directory)[-1]["width"] == 162


def test_new_file_that_fails_to_be_read_is_processed_by_the_next_run(start_run, tmp_path, output_directory):
    source = write_files(tmp_path / "in", make_word_images(1))
    with fail_reads(lambda path, _: path.endswith(".png")):
        start_run([source], output_directory).finish()
    assert read_widths(output_directory) == {"000.png": "unreadable"}
    start_run([source], output_directory).finish()
    assert read_widths(output_directory) == {"000.png": 160}


@pytest.mark.parametrize("input_name", ["disk", "link", "m.txt", "cluster.txt"])
def test_prune_of_an_unmounted_disk_stops_and_changes_nothing(
    start_run, tmp_path, output_directory, monkeypatch, input_name
):
    monkeypatch.setattr("pipelines.batch.inputs.listing.is_cluster_configured", lambda: input_name == "cluster.txt")
    disk = write_files(tmp_path / "disk", make_word_images(3))
    (tmp_path / "link").symlink_to(disk)
    write_files(tmp_path, dict.fromkeys(["m.txt", "cluster.txt"], b"disk/000.png\ndisk/001.png\ndisk/002.png"))
    inputs = [write_files(tmp_path / "other", make_word_images(9, "x")), tmp_path / input_name]
    start_run(inputs, output_directory).finish()
    (output_directory / "_SUCCESS").touch()
    files = [file for file in Location.parse(output_directory).walk() if file.location.name != "_job.json"]

    shutil.rmtree(disk)
    write_files(tmp_path, {"disk/.gitkeep": b"", "other/new.png": make_word_image(0)})
    with pytest.raises(EastError, match=f"3 of the 3 files of {tmp_path / input_name}, .* --prune-limit 1"):
        start_run(inputs, output_directory, prune=True).finish()
    assert [file for file in Location.parse(output_directory).walk() if file.location.name != "_job.json"] == files
    assert start_run(inputs, output_directory, prune=True, prune_limit=1).finish().changes == {"pruned": 3}


@pytest.mark.parametrize("input_name", ["in", "m.txt"])
def test_broken_symlink_prunes_nothing(start_run, tmp_path, output_directory, input_name):
    write_files(tmp_path, make_word_images(3, "in/") | {"disk/a.png": make_word_image(5)})
    write_files(tmp_path, {"m.txt": b"in/000.png\nin/001.png\nin/mount/a.png\nin/b.png"})
    (tmp_path / "in/mount").symlink_to(tmp_path / "disk")
    (tmp_path / "in/b.png").symlink_to(tmp_path / "disk/a.png")
    start_run([tmp_path / input_name], output_directory).finish()
    widths = read_widths(output_directory)
    shutil.rmtree(tmp_path / "disk")
    rerun = start_run([tmp_path / input_name], output_directory, prune=True, prune_limit=1).finish()
    assert rerun.changes == {"unverified": 2}
    assert read_widths(output_directory).items() >= widths.items()


@pytest.mark.parametrize("move", ["directory", "contents", "symlink"])
def test_rows_of_a_moved_input_are_counted_and_can_be_pruned(start_run, tmp_path, output_directory, move):
    scans, archive = tmp_path / "scans", write_files(tmp_path / "archive", make_word_images(2))
    if move == "symlink":
        scans.symlink_to(archive)
    else:
        archive.rename(scans)
    start_run([scans], output_directory).finish()
    if move == "symlink":
        scans.unlink()
    else:
        scans.rename(archive)
    if move == "contents":
        scans.mkdir()

    rerun = start_run([archive], output_directory, prune=True).finish()
    assert (rerun.changes, rerun.summary["missing_inputs"]) == ({"gone": 2}, {str(scans): 2})
    assert start_run([archive], output_directory, prune=True, prune_limit=1).finish().changes == {"pruned": 2}
    assert [row["uri"] for row in read_rows(output_directory)] == [f"{archive}/000.png", f"{archive}/001.png"]


def test_renamed_manifest_takes_over_the_files_that_it_still_lists(start_run, tmp_path, output_directory):
    write_files(tmp_path, make_word_images(3) | {"old.txt": b"000.png\n001.png", "new.txt": b"000.png"})
    start_run([tmp_path / "old.txt"], output_directory).finish()
    (tmp_path / "old.txt").unlink()
    rerun = start_run([tmp_path / "new.txt"], output_directory).finish()
    assert (rerun.processed_count, rerun.changes) == (0, {"gone": 1})
    start_run([tmp_path / "002.png"], output_directory, prune=True, prune_limit=1).finish()
    assert list(read_widths(output_directory)) == ["000.png", "002.png"]


def test_unreadable_parquet_manifest_prunes_nothing(start_run, tmp_path, output_directory):
    write_files(tmp_path, make_word_images(1) | {"m.parquet": make_parquet({"uri": ["000.png"]})})
    start_run([tmp_path / "m.parquet"], output_directory).finish()
    with fail_reads(lambda path, _: path.endswith("m.parquet")):
        start_run([tmp_path / "m.parquet"], output_directory, prune=True, prune_limit=1).finish()
    assert read_widths(output_directory) == {"000.png": 160, "m.parquet": "unreadable"}
    start_run([tmp_path / "m.parquet"], output_directory).finish()
    assert read_widths(output_directory) == {"000.png": 160}


def test_failed_version_lookup_retains_rows(start_run, tmp_path, output_directory):
    write_files(tmp_path, {"a.png": make_word_image(0), "m.txt": b"a.png"})
    start_run([tmp_path / "m.txt"], output_directory).finish()
    with mock.patch("pipelines.batch.inputs.listing.look_up_file", return_value=(ErrorCode.FORBIDDEN, None)):
        rerun = start_run([tmp_path / "m.txt"], output_directory, prune=True).finish()
    assert (rerun.changes, read_widths(output_directory)) == ({"unverified": 1}, {"a.png": 160})


def test_prune_affects_only_the_inputs_of_this_run(start_run, tmp_path, output_directory):
    names = ["a/1.png", "a/2.jpg", "a/sub/3.png", "ab/4.png", "c/5.png", "a/kept.png"]
    write_files(tmp_path, dict.fromkeys(names, make_word_image(0)) | {"m.txt": b"c/5.png", "other.txt": b"a/kept.png"})
    start_run([tmp_path / "a", tmp_path / "ab", tmp_path / "m.txt"], output_directory).finish()
    for name in names[:4]:
        (tmp_path / name).unlink()
    (tmp_path / "m.txt").write_text("a/kept.png")
    write_files(tmp_path, dict.fromkeys(["ab/other.png"], b"?"))
    for input_name, expected in [
        ("other.txt", []),
        ("a/*.png", ["1.png"]),
        ("a", ["2.jpg", "3.png"]),
        ("m.txt", ["5.png"]),
    ]:
        names_before = read_widths(output_directory).keys()
        start_run([tmp_path / input_name], output_directory, prune=True, prune_limit=0.9).finish()
        assert sorted(names_before - read_widths(output_directory).keys()) == expected
    assert list(read_widths(output_directory)) == ["kept.png", "4.png"]


def test_directory_symlinks_do_not_duplicate_rows(start_run, tmp_path, output_directory):
    source = write_files(tmp_path / "in", make_word_images(2, "sub/"))
    (tmp_path / "link").symlink_to(source)
    (source / "alias").symlink_to("sub")
    (source / "loop").symlink_to(".")
    start_run([source], output_directory).finish()
    assert [row["uri"] for row in read_rows(output_directory)] == [f"{source}/sub/000.png", f"{source}/sub/001.png"]
    assert not start_run([tmp_path / "link", source / "alias"], output_directory).tasks

    (source / "sub/000.png").unlink()
    write_files(source, {"sub/001.png": make_word_image(9)})
    start_run([tmp_path / "link"], output_directory, prune=True).finish()
    assert [(row["uri"], row["width"]) for row in read_rows(output_directory)] == [(f"{source}/sub/001.png", 169)]


def test_rows_that_become_duplicates_through_a_symlink_are_removed(start_run, tmp_path, output_directory):
    directories = [write_files(tmp_path / name, make_word_images(1)) for name in ("a", "b")]
    start_run(directories, output_directory).finish()
    shutil.rmtree(tmp_path / "b")
    (tmp_path / "b").symlink_to("a")
    start_run(directories, output_directory).finish()
    assert [row["uri"] for row in read_rows(output_directory)] == [f"{tmp_path}/a/000.png"]


def test_unreadable_directory_has_error_row_and_retains_its_rows(start_run, deny_listing, tmp_path, output_directory):
    source = write_files(tmp_path / "in", {"a.png": make_word_image(0), "private/b.png": make_word_image(1)})
    (source / "loop.png").symlink_to("loop.png")
    start_run([source], output_directory).finish()
    expected = {"a.png": 160, "b.png": 161, "loop.png": "unreadable"}

    with mock.patch("os.scandir", os.scandir):  # restores access on exit
        deny_listing("private")
        assert start_run([source], output_directory, prune=True).finish().changes == {"unverified": 1}
        assert not start_run([source], output_directory).tasks
    assert read_widths(output_directory) == expected | {"private": "forbidden"}
    start_run([source], output_directory).finish()
    assert read_widths(output_directory) == expected


def test_earlier_output_inside_the_input_is_not_listed(start_run, tmp_path, output_directory):
    source = write_files(tmp_path / "in", make_word_images(2))
    start_run([source], source / "earlier").finish()
    for part in (source / "earlier").glob("part-*"):  # a plan, as format version 1 names it
        shutil.copy(part, source / "earlier/_plan")
    counts = start_run([source], output_directory).finish().counts
    assert (counts["files"], counts["errors"], counts["skipped"]) == (2, 0, 0)
