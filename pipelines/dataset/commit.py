"""Atomic creation and replacement of a dataset.

Each run writes shards under a new run ID and writes the manifest last. A killed run therefore leaves nothing that opens
as a dataset, and a dataset that is being replaced stays readable until its replacement is complete.
"""

import secrets
from collections.abc import Callable, Iterable

from east_core.errors import EastError
from pipelines.dataset.reader import Dataset
from pipelines.dataset.schema import MANIFEST, SHARD_NAME, Manifest, Totals
from pipelines.dataset.shards import WrittenShards
from pipelines.storage import Location, StorageError
from pipelines.storage.output_formats import is_dataset_manifest
from pipelines.storage.outputs import check_output_directory, check_output_file


def check_output(location: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Raise EastError unless `location` is empty, has only uncommitted shards, or is a dataset to `overwrite`.

    It must not be one of the `inputs` either.
    """
    check_output_directory(location, inputs)
    check_output_file(location / MANIFEST, is_dataset_manifest)
    if (location / MANIFEST).exists():
        if not overwrite:
            raise EastError(f"{location} already contains a dataset; choose another output, or add --overwrite")
        return
    for file, _, _ in location.walk():
        if not file.name.startswith(".") and not _is_shard(file, location):
            raise EastError(f"{location} contains other files, such as {file.name}; choose a new or empty directory")


def commit_dataset(location: Location, overwrite: bool, run_tasks: Callable[[str], Iterable[WrittenShards]]) -> Dataset:
    """Call `run_tasks` with a new run ID, write the manifest for its shards, and delete the shards of earlier runs.

    Raises:
        EastError: `check_output` rejects `location`, or no sample was written.
    """
    check_output(location, overwrite)
    stale_shards, run_id = _list_shards(location), secrets.token_hex(4)
    try:
        results = sorted(run_tasks(run_id), key=lambda result: result.task_index)
        totals = sum((result.totals for result in results), Totals())
        if not totals.images:
            raise EastError(": ".join([f"no image to write to {location}", *totals.examples[:1]]))
    except BaseException as error:
        if not isinstance(error, StorageError):
            _delete_files(shard for shard in _list_shards(location) if run_id in shard.name)
        raise
    manifest = Manifest(totals=totals, shards=[shard for result in results for shard in result.shards])
    (location / MANIFEST).write_bytes(manifest.model_dump_json().encode())
    _delete_files(stale_shards)
    return Dataset.open(location)


def _is_shard(file: Location, directory: Location) -> bool:
    return file.parent == directory and bool(SHARD_NAME.fullmatch(file.name))


def _list_shards(directory: Location) -> list[Location]:
    return [file for file, _, _ in directory.walk() if _is_shard(file, directory)]


def _delete_files(files: Iterable[Location]) -> None:
    for file in files:
        file.delete()
