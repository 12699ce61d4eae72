"""Reruns over inputs that change. Set EAST_TEST_SEEDS to run the property test with more than three seeds."""

import os
import random
import shutil
from itertools import count
from unittest import mock

import pytest

from east_core import ErrorCode, FileError
from pipelines.batch.versions import ChangeCounts
from pipelines.storage import Location
from tests.support.batch import (
    find_duplicate_rows,
    make_parquet,
    make_tar,
    make_word_image,
    make_word_images,
    make_zip,
    read_rows,
    write_files,
)
from tests.support.batch_run import run_until_killed

SEED_COUNT = int(os.environ.get("EAST_TEST_SEEDS", 3))


def make_shard(name, indexes):
    """Return a shard, in the format of `name`, whose members have the same names in any order of `indexes`."""
    members = {f"{index}.png": make_word_image(index) for index in indexes}
    if name.endswith(".parquet"):
        return make_parquet({"id": list(members), "image": list(members.values())}, row_group_size=2)
    return (make_zip if name.endswith(".zip") else make_tar)(members | {"labels.json": b"{}"})


def read_widths(output):
    """Return each row's width or error code, by file name or member."""
    rows = read_rows(output)
    assert not find_duplicate_rows(rows)
    return {row["member"] or row["uri"].rpartition("/")[2]: row["width"] or row["error_code"] for row in rows}


class MutableInputs:
    """A directory and a manifest of files outside it, which change at random."""

    NAMES = ("a.png", "b.png", "sub/c.png", "no_suffix", "a.tar", "sub/b.zip", "a.parquet", "b.parquet")

    def __init__(self, root, generator):
        self._root, self._generator, self._clock = root, generator, count(1_000_000_000)
        self.paths = [write_files(root / "in", {"fixed.png": make_word_image(0)}), root / "manifest.txt"]
        self._write_manifest()

    def mutate(self):
        generator = self._generator
        if generator.random() < 0.15:
            self._write_manifest()
            return
        name = generator.choice(self.NAMES)
        path = self._root / generator.choice(["in", "in", "listed"]) / name
        if path.exists() and generator.random() < 0.3:
            path.unlink()
            return
        is_shard = name.endswith((".tar", ".zip", ".parquet"))
        indexes = generator.sample(range(6), generator.randint(1, 5))
        data = make_shard(name, indexes) if is_shard else make_word_image(indexes[0])
        if generator.random() < 0.25:  # an incomplete copy
            data = data[: generator.choice([0, generator.randrange(len(data))])]
        write_files(path.parent, {path.name: data})
        os.utime(path, (modification_time := next(self._clock), modification_time))

    def _write_manifest(self):
        names = self._generator.sample(self.NAMES, 5)
        self.paths[1].write_text("".join(f"listed/{name}\n" for name in names))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_pruning_run_equals_fresh_run_after_random_changes_and_kills(start_run, tmp_path, monkeypatch, seed):
    generator, output = random.Random(seed), tmp_path / "out"
    monkeypatch.setattr("pipelines.batch.listing.is_cluster_configured", lambda: seed % 2)  # who looks up versions
    inputs = MutableInputs(tmp_path, generator)
    output.mkdir()
    for round_index in range(4):
        for _ in range(3):
            for _ in range(generator.randint(1, 6)):
                inputs.mutate()
            flags = generator.choice([{}, {}, {"prune": True}, {"limit": 3}, {"retry_errors": True}])
            part_files, write_count = generator.randint(1, 6), generator.randint(0, 16)
            run_until_killed(
                lambda: start_run(inputs.paths, output, part_files=part_files, **flags).finish(),  # noqa: B023
                write_count,
            )
            assert not find_duplicate_rows(row for row in read_rows(output) if row["page"] is not None)
        pruning_run = start_run(inputs.paths, output, prune=True).finish()
        fresh_output = tmp_path / f"fresh{round_index}"
        fresh_run = start_run(inputs.paths, fresh_output, part_files=99).finish()
        assert read_rows(output) == read_rows(fresh_output)
        assert pruning_run.get_counts() == fresh_run.get_counts()
        assert start_run(inputs.paths, output).finish().processed_count == 0


def test_every_kill_point_of_an_update_leaves_no_duplicates_and_resumes(start_run, tmp_path, output_directory):
    """The members of both shards move between parts: `a.tar` is split by a sample, `a.parquet` by row group."""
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
    assert write_count > 10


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
    assert (rerun.processed_count, rerun.changes) == (5, ChangeCounts(changed=3, gone=1))
    expected = {"000.png": 170, "001.png": 161, "002.png": 162, "003.png": 163, "4.png": 164, "5.png": 165}
    assert read_widths(output_directory) == expected | {"late": 171, "new.png": 172}

    with mock.patch("pipelines.batch.worker.fetch_files", side_effect=AssertionError):
        assert start_run(inputs, output_directory).finish().changes == ChangeCounts(gone=1)
    assert start_run(inputs, output_directory, prune=True).finish().changes == ChangeCounts(pruned=1)
    assert read_widths(output_directory).get("003.png") == ("not_found" if is_manifest else None)


def test_failed_version_lookup_retains_rows(start_run, tmp_path, output_directory):
    write_files(tmp_path, {"a.png": make_word_image(0), "m.txt": b"a.png"})
    start_run([tmp_path / "m.txt"], output_directory).finish()
    with mock.patch.object(Location, "stat", side_effect=FileError(ErrorCode.FORBIDDEN, "access denied")):
        rerun = start_run([tmp_path / "m.txt"], output_directory, prune=True).finish()
    assert (rerun.changes, read_widths(output_directory)) == (ChangeCounts(unverified=1), {"a.png": 160})


def test_prune_affects_only_the_inputs_of_this_run(start_run, tmp_path, output_directory):
    names = ["a/1.png", "a/2.jpg", "a/sub/3.png", "ab/4.png", "c/5.png", "a/kept.png"]
    write_files(tmp_path, dict.fromkeys(names, make_word_image(0)) | {"m.txt": b"c/5.png", "other.txt": b"a/kept.png"})
    start_run([tmp_path / "a", tmp_path / "ab", tmp_path / "m.txt"], output_directory).finish()
    for name in names[:4]:
        (tmp_path / name).unlink()
    (tmp_path / "m.txt").write_text("a/kept.png")
    for input_name, expected in [
        ("other.txt", []),
        ("a/*.png", ["1.png"]),
        ("a", ["2.jpg", "3.png"]),
        ("m.txt", ["5.png"]),
    ]:
        names_before = read_widths(output_directory).keys()
        start_run([tmp_path / input_name], output_directory, prune=True).finish()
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
        assert start_run([source], output_directory, prune=True).finish().changes == ChangeCounts()
        assert not start_run([source], output_directory).tasks
    assert read_widths(output_directory) == expected | {"private": "forbidden"}
    start_run([source], output_directory).finish()
    assert read_widths(output_directory) == expected


def test_earlier_output_inside_the_input_is_not_listed(start_run, tmp_path, output_directory):
    source = write_files(tmp_path / "in", make_word_images(2))
    start_run([source], source / "earlier").finish()
    for plan in (source / "earlier/_plan").iterdir():  # as format version 1 names it
        shutil.copy(plan, plan.with_suffix(".parquet"))
    counts = start_run([source], output_directory).finish().get_counts()
    assert (counts["files"], counts["errors"], counts["skipped"]) == (2, 0, 0)
