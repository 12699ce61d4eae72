import errno
import os
import stat

import pytest

from east_core.errors import ErrorCode, FileError
from pipelines.storage import Location


def test_walk_follows_symlinks_and_skips_loops(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").write_text("a")
    (tmp_path / "in").mkdir()
    for name, target in {"linked": "elsewhere", "loop": "in", "broken": "absent", "self": "in/self"}.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    os.mkfifo(tmp_path / "in/pipe")
    directory = Location.parse(tmp_path / "in")
    sizes = {file.relative_to(directory): size for file, size, _ in directory.walk()}
    assert sizes == {"linked/a": 1, "broken": 0, "self": 0}
    assert (directory / "linked/a").resolve() == Location.parse(tmp_path / "elsewhere/a").resolve()
    with pytest.raises(FileError, match=os.strerror(errno.ELOOP)) as error_info:
        (directory / "self").resolve().read_bytes()
    assert error_info.value.code is ErrorCode.UNREADABLE


def test_unreadable_subdirectory_is_reported_and_unreadable_root_raises(tmp_path, deny_listing):
    directory = Location.parse(tmp_path)
    for name in ("a/1", "lost+found/1", "skipped/1", "z/1"):
        (directory / name).write_bytes(b"x")
    deny_listing("lost+found")
    errors = {}
    entries = directory.walk(on_error=errors.__setitem__, skip_directory=lambda child: child.name == "skipped")
    assert sorted(entry.location for entry in entries) == [directory / "a/1", directory / "z/1"]
    assert {location: error.code for location, error in errors.items()} == {directory / "lost+found": "forbidden"}
    for entries in directory.walk(), (directory / "lost+found").walk(on_error=errors.__setitem__):
        with pytest.raises(FileError, match="access denied"):
            list(entries)


def test_delete_removes_a_symlink_and_not_its_target(tmp_path):
    (Location.parse(tmp_path) / "target/a").write_bytes(b"x")
    (tmp_path / "link").symlink_to("target")
    Location.parse(tmp_path / "link").delete()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "target"]


def test_write_to_a_pipe_does_not_replace_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        Location.parse(tmp_path / "pipe").write_bytes(b"x")
        assert reader.read() == b"x"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
