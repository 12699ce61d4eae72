"""Random changes, kills, failed reads, vanishing directories and a second driver, on EAST_TEST_SEEDS seeds."""

import functools
import os
import random
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count

import pyarrow.parquet as pq
import pytest

from east_core import EastError, Limits
from pipelines.batch.config import Columns
from pipelines.batch.entries import Entry, EntryKind
from pipelines.batch.planning.tasks import Action, Change
from pipelines.batch.workers.fetching import FetchRequest, fetch_files
from tests.support.batch import fail_reads, find_duplicate_rows, make_shard, make_word_image, read_rows
from tests.support.batch_run import SimulatedKillError, intercept_writes

pytestmark = pytest.mark.slow

SEED_COUNT = int(os.environ.get("EAST_TEST_SEEDS", 4))
FILE_NAMES = ("a.png", "b.png", "sub/c.png", "no_suffix", "a.tar", "sub/b.zip", "a.parquet", "b.parquet")
PRUNE_ALL = {"prune": True, "prune_limit": 1}


class MutableInputs:
    """A directory and a manifest of files outside it, which change at random."""

    def __init__(self, root, generator):
        self._root, self._generator, self._clock = root, generator, count(1_000_000_000)
        self.paths = [root / "in", root / "manifest.txt"]
        self.history = defaultdict(list)  # every content that each URI has had
        self._write_file(root / "in/fixed.png", make_word_image(0))
        self._write_manifest()

    def mutate(self):
        generator = self._generator
        name = generator.choice(FILE_NAMES)
        path = self._root / generator.choice(["in", "in", "listed"]) / name
        if generator.random() < 0.15:
            self._write_manifest()
        elif path.exists() and generator.random() < 0.3:
            path.unlink()
        else:
            is_shard = name.endswith((".tar", ".zip", ".parquet"))
            indexes = generator.sample(range(6), generator.randint(1, 5))
            data = make_shard(name, indexes) if is_shard else make_word_image(indexes[0])
            if generator.random() < 0.25:  # an incomplete copy
                data = data[: generator.choice([0, generator.randrange(len(data))])]
            self._write_file(path, data)

    def list_uris(self):
        listed_paths = [self._root / line for line in self.paths[1].read_text().split()]
        return {str(path) for path in [*self.paths[0].rglob("*"), *listed_paths] if path.is_file()}

    @contextmanager
    def hide_directory(self, probability):
        directory = self._root / self._generator.choice(["in", "in/sub", "listed"])
        is_hidden = directory.exists() and self._generator.random() < probability
        if is_hidden:
            directory.rename(self._root / "hidden")
        try:
            yield is_hidden
        finally:
            if is_hidden:
                (self._root / "hidden").rename(directory)

    def _write_file(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (modification_time := next(self._clock), modification_time))
        self.history[str(path)].append(data)

    def _write_manifest(self):
        self.paths[1].write_text("".join(f"listed/{name}\n" for name in self._generator.sample(FILE_NAMES, 5)))


class FaultyRuns:
    """Runs with injected failures. After every write of a part, checks that no file has lost a good row."""

    def __init__(self, start_run, root, generator):
        self._start_run, self._root, self._generator = start_run, root, generator
        self.inputs, self.output = MutableInputs(root, generator), root / "out"
        self._rows_by_part, self._prunable_uris = {}, set()
        self._is_second_driver_allowed, self._reference_index = True, count()
        self._get_pages = functools.cache(self._detect_pages)

    def run(self):
        generator = self._generator
        for _ in range(generator.randint(1, 6)):
            self.inputs.mutate()
        flags = generator.choice([{}, {}, {"prune": True}, PRUNE_ALL, {"limit": 3}, {"retry_errors": True}])
        # An offset for each file, from which its reads fail.
        failing_offsets = {uri: generator.choice([0, 600, 3000]) for uri in self.inputs.history}
        failing_offsets = {uri: offset for uri, offset in failing_offsets.items() if generator.random() < 0.3}
        part_files, kill_index = generator.randint(1, 6), generator.randint(0, 24)
        pause_index, write_indexes = generator.randint(0, 16), count()
        is_directory_hidden = False

        def inject_failure(location):
            write_index = next(write_indexes)
            if write_index >= kill_index:
                raise SimulatedKillError
            is_main_thread = threading.current_thread() is threading.main_thread()
            if write_index >= pause_index and is_main_thread and self._is_second_driver_allowed:
                self._is_second_driver_allowed = False
                if not is_directory_hidden:
                    self.run()  # between this driver's check of its claim and its write

        with (
            intercept_writes(inject_failure, self.check_part),
            fail_reads(lambda path, offset: offset >= failing_offsets.get(path, 1e9)),
            suppress(SimulatedKillError),
            suppress_expected_errors(),
        ):
            with self.inputs.hide_directory(probability=0.15) as is_directory_hidden:
                run = self.start(part_files=part_files, **flags)
            with self.inputs.hide_directory(probability=0.25) as is_directory_hidden:
                run.finish()

    def start(self, **flags):
        if flags.get("prune"):
            self._prunable_uris |= self.inputs.history.keys() - self.inputs.list_uris()
        return self._start_run(self.inputs.paths, self.output, **flags)

    def reset(self):
        self._is_second_driver_allowed, self._prunable_uris = True, set()

    def check_part(self, location):
        if location.parent.path != str(self.output) or not location.name.startswith("part-"):
            return
        old_pages = get_good_pages(self._rows_by_part.get(location.name, []))
        rows = pq.ParquetFile(location.path).read(["uri", "member", "page", "width", "error_code"]).to_pylist()
        self._rows_by_part[location.name] = rows
        assert not find_duplicate_rows(row for rows in self._rows_by_part.values() for row in rows)
        new_pages = get_good_pages(rows)
        for uri, pages in old_pages.items():
            if not pages <= new_pages[uri] and uri not in self._prunable_uris:
                assert not {row["error_code"] for row in rows if row["uri"] == uri} & {"unreadable", "not_found"}
                versions = (self._get_pages(uri, data) for data in reversed(self.inputs.history[uri]))
                assert new_pages[uri] in versions

    def _detect_pages(self, uri, data):
        """Return the good pages that the file has with the contents `data`, without the planner and the commit."""
        file = self._root / "reference" / str(next(self._reference_index)) / uri.rpartition("/")[2]
        file.parent.mkdir(parents=True)
        file.write_bytes(data)
        requests = [FetchRequest(0, Entry(str(file), EntryKind.NAMED, ""), Change(Action.READ))]
        files = list(fetch_files(requests, Columns(), Limits(), thread_count=1))
        widths = {make_word_image(index): 160 + index for index in range(6)}
        return {(file.member, widths[file.content]) for file in files if file.content in widths}


@contextmanager
def suppress_expected_errors():
    try:
        yield
    except EastError as error:
        assert any(cause in str(error) for cause in ("taken over", "no files found", "--prune-limit")), error  # noqa: PT017


def get_good_pages(rows):
    pages = defaultdict(set)
    for row in rows:
        if not row["error_code"]:
            pages[row["uri"]].add((row["member"], row["width"]))
    return pages


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_good_rows_survive_failures_and_a_pruning_run_equals_a_fresh_run(start_run, tmp_path, monkeypatch, seed):
    monkeypatch.setattr("pipelines.batch.inputs.listing.is_cluster_configured", lambda: seed % 2)  # who looks up files
    runs = FaultyRuns(start_run, tmp_path, random.Random(seed))
    for round_index in range(3):
        for _ in range(4):
            runs.reset()
            runs.run()
        runs.reset()
        with intercept_writes(lambda location: None, runs.check_part):
            pruning_run = runs.start(**PRUNE_ALL).finish()
        fresh_output = tmp_path / f"fresh{round_index}"
        fresh_run = start_run(runs.inputs.paths, fresh_output, part_files=99).finish()
        assert read_rows(runs.output) == read_rows(fresh_output)
        assert pruning_run.counts == fresh_run.counts
        assert not runs.start().tasks
