import os
import struct
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from east_core import FileError, Limits
from pipelines.batch.config import Columns
from pipelines.batch.fetching import fetch_files
from pipelines.batch.listing import list_items
from pipelines.storage import Location, StorageError
from tests.support.batch import make_tar, make_word_image, make_word_images, make_zip, write_files


def fetch_contents(source, limits=Limits(), **columns):
    """Member or name -> bytes, an error code, or None where skipped."""
    items = list_items([str(source)], Columns(**columns))
    return {
        file.member or Location.parse(file.item.uri).name: (
            file.content.code if isinstance(file.content, FileError) else file.content
        )
        for file in fetch_files(items, Columns(**columns), limits, thread_count=2)
    }


def test_directory_files_are_selected_by_suffix_or_signature(s3):
    files = {"a.png": b"text", "0001": make_word_image(1), "notes.txt": b"text", "empty": b"", "._a.png": b"\0\5\26\7"}
    assert fetch_contents(write_files(s3, files)) == files | dict.fromkeys(["notes.txt", "empty", "._a.png"])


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
    items = list(list_items([write_files(s3, make_word_images(1))], Columns()))
    monkeypatch.setattr("pipelines.storage.retries.RETRY_TIMEOUT_S", 0)
    s3_server.stop()
    with pytest.raises(StorageError):
        list(fetch_files(items, Columns(), Limits(), thread_count=1))


@pytest.mark.parametrize(("name", "mode"), [("shard.tar", "w"), ("shard.TAR.GZ", "w:gz")])
def test_tar_members(s3, name, mode):
    members = {
        "000.jpg": make_word_image(0),
        "000.json": b"{}",
        "été/001": make_word_image(1),
        "big.png": bytes(99_999),
    }
    write_files(s3, {name: make_tar(members, mode)})
    assert fetch_contents(s3, Limits(max_bytes=50_000)) == members | {"000.json": None, "big.png": "too_many_bytes"}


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
    expected = members | {"0.json": None, "__MACOSX/._000.jpg": None, "big.png": "too_many_bytes"}
    assert fetch_contents(s3, Limits(max_bytes=50_000)) == expected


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
    assert fetch_contents(tmp_path) == {"labels.parquet": None, "broken.parquet": "corrupt"}


def test_many_small_local_files_are_fetched_in_order(tmp_path):
    files = {f"{index:02}.png": bytes([index]) * (1 if index % 20 else 4 << 20) for index in range(50)}
    write_files(tmp_path, files)
    items = sorted(list_items([str(tmp_path)], Columns()))
    assert [file.content for file in fetch_files(items, Columns(), Limits(), thread_count=2)] == list(files.values())
