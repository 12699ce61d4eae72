import os
import struct
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from east_core import FileError, Limits
from pipelines.batch.config import Columns
from pipelines.batch.inputs.listing import list_entries
from pipelines.batch.planning.tasks import Action, Change
from pipelines.batch.workers.fetching import FetchRequest, fetch_files
from pipelines.storage import Location, StorageError
from pipelines.storage.file_sources import open_file_source
from tests.support.batch import make_tar, make_word_image, make_word_images, make_zip, write_files


def list_requests(source, columns=Columns()):  # noqa: B008 - immutable
    entries = sorted(list_entries([str(source)], columns))
    return [FetchRequest(0, entry._replace(version=None), Change(Action.READ)) for entry in entries]


def fetch_contents(source, limits=Limits(), **columns):
    """Member or name -> bytes or an error code, and "skipped" -> their count, if any."""
    contents = {}
    for file in fetch_files(list_requests(source, Columns(**columns)), Columns(**columns), limits, thread_count=2):
        name = file.member or Location.parse(file.request.entry.uri).name
        if file.content is not None:
            contents[name] = file.content.code if isinstance(file.content, FileError) else file.content
        if file.result and file.result.skipped_count:
            contents["skipped"] = contents.get("skipped", 0) + file.result.skipped_count
    return contents


def test_directory_files_are_selected_by_suffix_or_signature(s3):
    files = {"a.png": b"text", "0001": make_word_image(1), "notes.txt": b"text", "empty": b"", "._a.png": b"\0\5\26\7"}
    assert fetch_contents(write_files(s3, files)) == {"a.png": b"text", "0001": files["0001"], "skipped": 3}


def test_manifest_entries_are_never_skipped(s3):
    write_files(s3, {"m.txt": b"notes.txt\ngone.png\ngone.tar\ngone.parquet", "notes.txt": b"text"})
    missing = dict.fromkeys(["gone.png", "gone.tar", "gone.parquet"], "not_found")
    assert fetch_contents(f"{s3}/m.txt") == {"notes.txt": b"text", **missing}


def test_large_files_are_read_up_to_the_limit(tmp_path):
    write_files(tmp_path, {"large.png": bytes(17 << 20), "larger.png": bytes(19 << 20)})
    contents = fetch_contents(tmp_path, Limits(max_bytes=18 << 20))
    assert (len(contents["large.png"]), contents["larger.png"]) == (17 << 20, "too_many_bytes")


def test_unreadable_local_file_yields_error(tmp_path):
    (tmp_path / "loop.png").symlink_to("loop.png")
    assert fetch_contents(tmp_path) == {"loop.png": "unreadable"}


def test_storage_outage_raises_instead_of_yielding_file_errors(s3, s3_server, monkeypatch):
    requests = list_requests(write_files(s3, make_word_images(1)))
    monkeypatch.setattr("pipelines.storage.backends.object_store.RETRY_TIMEOUT_S", 0)
    s3_server.stop()
    with pytest.raises(StorageError):
        list(fetch_files(requests, Columns(), Limits(), thread_count=1))


@pytest.mark.parametrize(("name", "mode"), [("shard.tar", "w"), ("shard.TAR.GZ", "w:gz")])
def test_tar_members(s3, name, mode):
    members = {
        "000.jpg": make_word_image(0),
        "000.json": b"{}",
        "été/001": make_word_image(1),
        "big.png": bytes(99_999),
    }
    write_files(s3, {name: make_tar(members, mode)})
    del members["000.json"]
    assert fetch_contents(s3, Limits(max_bytes=50_000)) == members | {"skipped": 1, "big.png": "too_many_bytes"}


@pytest.mark.parametrize("damage", ["in data", "at a header", "in a header", "bad header"])
def test_corrupt_tar_yields_complete_members_and_error(tmp_path, damage):
    shard = tmp_path / "shard.tar"
    shard.write_bytes(data := make_tar(make_word_images(3)))
    with tarfile.open(shard) as archive:
        last = archive.getmembers()[-1].offset
    if damage == "bad header":
        shard.write_bytes(data[:last] + b"?" + data[last + 1 :])
    else:
        os.truncate(shard, last + {"in data": 600, "at a header": 0, "in a header": 100}[damage])
    assert fetch_contents(shard) == make_word_images(2) | {"shard.tar": "corrupt"}


def test_zip_members(s3):
    members = {"000.jpg": make_word_image(0), "0.json": b"{}", "été/001": make_word_image(1), "big.png": bytes(99_999)}
    write_files(s3, {"scans.ZIP": make_zip(members | {"__MACOSX/._000.jpg": b"?", "empty/": b""})})
    del members["0.json"]
    assert fetch_contents(s3, Limits(max_bytes=50_000)) == members | {"skipped": 2, "big.png": "too_many_bytes"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_member_name_without_the_utf8_flag(tmp_path, encoding):
    name = "café.png".encode(encoding)
    placeholder = "x" * len(name)
    write_files(tmp_path, {"scans.zip": make_zip({placeholder: b"?"}).replace(placeholder.encode(), name)})
    assert fetch_contents(tmp_path) == {"café.png": b"?"}
    assert open_file_source(f"{tmp_path}/scans.zip").read("café.png") == b"?"


@pytest.mark.parametrize(
    ("field_offset", "value", "error_code"), [(8, 1, "encrypted"), (10, 9, "unsupported_format"), (16, 0, "corrupt")]
)
def test_invalid_zip_member_does_not_affect_other_members(tmp_path, field_offset, value, error_code):
    """The offsets are those of the flags, the compression method and the CRC in a central directory entry."""
    data = bytearray(make_zip(make_word_images(2)))
    struct.pack_into("<H", data, data.index(b"PK\1\2") + field_offset, value)
    write_files(tmp_path, {"scans.zip": bytes(data)})
    assert fetch_contents(tmp_path) == {"000.png": error_code, "001.png": make_word_image(1)}


def test_truncated_zip_yields_error(tmp_path):
    write_files(tmp_path, {"scans.zip": make_zip(make_word_images(2))[:-30]})
    assert fetch_contents(tmp_path) == {"scans.zip": "corrupt"}


def test_parquet_rows_are_named_by_id_or_by_number(tmp_path):
    images = [make_word_image(0), None, make_word_image(2)]
    pq.write_table(pa.table({"id": [7, 8, 9], "key": list("abc"), "jpg": images}), tmp_path / "ids.parquet")
    assert fetch_contents(tmp_path / "ids.parquet") == {"7": images[0], "8": b"", "9": images[2]}
    assert list(fetch_contents(tmp_path / "ids.parquet", id_column="key")) == ["a", "b", "c"]

    hugging_face = pa.table({"image": [image and {"bytes": image, "path": None} for image in images]})
    pq.write_table(hugging_face, tmp_path / "hub.parquet", row_group_size=2)
    assert fetch_contents(tmp_path / "hub.parquet") == {"0": images[0], "1": b"", "2": images[2]}


def test_parquet_without_images_is_skipped_and_corrupt_parquet_yields_error(tmp_path):
    pq.write_table(pa.table({"uri": ["a.png"]}), tmp_path / "labels.parquet")
    (tmp_path / "broken.parquet").write_bytes(b"PAR1")
    assert fetch_contents(tmp_path) == {"skipped": 1, "broken.parquet": "corrupt"}


def test_many_small_local_files_are_fetched_in_order(tmp_path):
    files = {f"{index:02}.png": bytes([index]) * (1 if index % 20 else 4 << 20) for index in range(50)}
    write_files(tmp_path, files)
    requests = list_requests(tmp_path)
    assert [file.content for file in fetch_files(requests, Columns(), Limits(), thread_count=2)] == list(files.values())
