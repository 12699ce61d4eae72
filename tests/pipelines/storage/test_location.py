"""The contract of `Location`, which is the same on the local disk and in all object stores."""

import io
import os
import pickle
import zipfile

import pyarrow.fs
import pytest

from east_core.errors import ErrorCode, FileError
from pipelines.storage import Location, VersionConflictError
from pipelines.storage.arrow_file_system import get_arrow_file_system
from pipelines.storage.backends import base

STORES = [pytest.param(scheme, marks=pytest.mark.slow) for scheme in ("s3", "gs", "az")]
pytestmark = pytest.mark.parametrize("scheme", ["file", *STORES])

SPECIAL_NAMES = ["a#1.jpg", "100%25 b%.jpg", "why?.png", "[1]/*.png", " two  spaces ", "請求書/一.pdf", "a+b=c&d.gz"]


def list_paths(directory):
    return sorted(entry.location.relative_to(directory) for entry in directory.walk())


def test_special_characters_in_names_are_literal(directory):
    for name in SPECIAL_NAMES:
        Location.parse(f"{directory.uri}/{name}").write_bytes(name.encode())
    listed = {file.uri: (size, pickle.loads(pickle.dumps(file)).read_bytes()) for file, size, _ in directory.walk()}
    assert listed == {f"{directory.uri}/{name}": (len(name.encode()), name.encode()) for name in SPECIAL_NAMES}


def test_key_with_an_empty_segment_or_a_newline_is_listed_and_read(directory):
    for name in ("a//b.jpg", "line\nbreak.jpg"):
        (directory / name).write_bytes(name.encode())
        assert (directory / name).read_bytes() == name.encode()
    contents = [Location.parse(file.uri).read_bytes() for file, _, _ in sorted(directory.walk())]
    assert contents == [b"a//b.jpg", b"line\nbreak.jpg"]


def test_write_replace_and_delete(directory):
    file = directory / "a/b.txt"
    assert not file.exists()
    assert list(directory.walk()) == []
    file.write_bytes(b"first")
    assert file.read_bytes() == b"first"
    file.write_bytes(b"")
    assert file.read_bytes() == b""
    assert (directory.get_type(), file.get_type()) == ("directory", "file")
    assert list(directory.walk()) == list(file.walk()) == [file.stat()]
    file.delete()
    file.delete()
    assert list(directory.walk()) == []


def test_nested_directories_are_listed_across_pages_and_deleted(directory, monkeypatch):
    monkeypatch.setattr(base, "MAX_PAGE_ENTRIES", 2)
    paths = ["1", "2", "3", "a/1", "a/b/c/1", "a/b/c/2", "d/1"]
    for path in paths:
        (directory / path).write_bytes(b"x")
    assert list_paths(directory) == paths
    (directory / "a").delete()
    assert list_paths(directory) == ["1", "2", "3", "d/1"]


def test_directory_excludes_siblings_with_the_same_name_prefix(directory):
    for name in ("scans/1", "scans-old/1"):
        (directory / name).write_bytes(b"x")
    assert list_paths(directory / "scans") == ["1"]
    assert not (directory / "scan").exists()
    assert (directory / "scans").is_dir()
    (directory / "scans").delete()
    assert list_paths(directory) == ["scans-old/1"]


def test_version_is_equal_in_walk_and_stat_and_changes_with_the_contents(directory):
    file = directory / "a/b"
    file.write_bytes(b"old")
    old_entry = file.stat()
    assert list(directory.walk()) == [old_entry] == [file.stat()]
    file.write_if_unchanged(io.BytesIO(b"new"), old_entry)
    data, new_entry = file.read_file()
    assert (data, new_entry.size, new_entry.version != old_entry.version) == (b"new", 3, True)
    stream, opened_entry = file.open_file()
    stream.close()
    assert new_entry == opened_entry == file.stat()
    assert new_entry in directory.walk()


@pytest.mark.parametrize("size", [3, 6 << 20], ids=["one request", "several requests"])
def test_conditional_write_never_replaces_a_newer_file(directory, monkeypatch, scheme, size):
    for module in {"s3": ["s3"], "az": ["azure"]}.get(scheme, []):
        monkeypatch.setattr(f"pipelines.storage.backends.{module}.COPY_CHUNK_BYTES", 5 << 20)
    file = directory / "a"
    file.write_if_unchanged(io.BytesIO(b"1" * size), None)
    first_entry = file.stat()
    file.write_if_unchanged(io.BytesIO(b"2" * size), first_entry)
    for expected_entry in (None, first_entry):
        with pytest.raises(VersionConflictError):
            file.write_if_unchanged(io.BytesIO(b"3" * size), expected_entry)
    assert file.read_bytes() == b"2" * size


def test_open_stream_never_mixes_two_versions(directory):
    file = directory / "a"
    file.write_bytes(b"oldold")
    with file.open_unbuffered() as stream:
        assert stream.read(3) == b"old"
        file.write_bytes(b"newnew")
        if file.is_local:
            assert stream.read(3) == b"old"
        else:
            with pytest.raises(VersionConflictError):
                stream.read(3)


def test_arrow_file_system_writes_lists_and_reads(directory):
    file_system = pickle.loads(pickle.dumps(get_arrow_file_system(directory)))
    file_system.create_dir(f"{directory.path}/sub")
    for name in ("a", "sub/b"):
        with file_system.open_output_stream(f"{directory.path}/{name}") as stream:
            stream.write(b"x")
    infos = file_system.get_file_info(pyarrow.fs.FileSelector(directory.path))
    assert {info.base_name: info.type.name for info in infos} == {"a": "File", "sub": "Directory"}
    assert file_system.open_input_stream(f"{directory.path}/a").read() == b"x"
    file_system.delete_dir(f"{directory.path}/sub")
    assert list_paths(directory) == ["a"]


def test_missing_and_oversized_files_raise_error_codes(directory):
    (directory / "big").write_bytes(bytes(11))
    assert len((directory / "big").read_bytes(max_bytes=11)) == 11
    for operation, code in [
        ((directory / "absent").read_bytes, ErrorCode.NOT_FOUND),
        ((directory / "absent").open, ErrorCode.NOT_FOUND),
        ((directory / "absent").stat, ErrorCode.NOT_FOUND),
        (directory.read_bytes, ErrorCode.NOT_FOUND),
        (directory.stat, ErrorCode.NOT_FOUND),
        (lambda: (directory / "big").read_bytes(max_bytes=10), ErrorCode.TOO_MANY_BYTES),
    ]:
        with pytest.raises(FileError) as error_info:
            operation()
        assert error_info.value.code is code


def test_stream_can_seek_to_and_read_at_the_end(directory):
    (directory / "a").write_bytes(b"0123456789")
    with (directory / "a").open() as stream:
        assert (stream.seek(0, io.SEEK_END), stream.read()) == (10, b"")
        assert (stream.seek(-3, io.SEEK_END), stream.read(100)) == (7, b"789")


def test_upload_open_and_download_of_a_multipart_file(directory, tmp_path):
    (tmp_path / "up/deep").mkdir(parents=True)
    (tmp_path / "up/empty").touch()
    noise = os.urandom(base.COPY_CHUNK_BYTES + 1000)
    with zipfile.ZipFile(tmp_path / "up/deep/a.zip", "w") as archive:
        archive.writestr("noise", noise)
        archive.writestr("last", "text")
    directory.upload(tmp_path / "up")
    with (directory / "deep/a.zip").open() as file:
        assert zipfile.ZipFile(file).read("last") == b"text"
    directory.download(tmp_path / "down")
    for name in ("deep/a.zip", "empty"):
        assert (tmp_path / "down" / name).read_bytes() == (tmp_path / "up" / name).read_bytes()
