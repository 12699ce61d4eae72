"""Expansion of the files and directories on the command line."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from east_core.errors import EastError, FileError
from east_core.imaging.decoding import SIGNATURE_BYTES, has_image_signature, has_image_suffix
from pipelines.storage import Location


class InputFile(NamedTuple):
    path: Path
    """The absolute path."""
    relative_path: Path
    """The path relative to the common ancestor of all inputs; unique within a run."""
    error: FileError | None = None
    """Set if `path` is a directory that cannot be listed."""


class InputListing(NamedTuple):
    files: list[InputFile]
    other_type_count: int
    """Files in the directories that are neither images nor PDFs."""
    generated_count: int
    """Images in the directories that east wrote."""


def list_input_files(inputs: list[str], is_generated: Callable[[Location], bool]) -> InputListing:
    """List the files that `inputs` name, and the images and PDFs below the directories that they name.

    Args:
        inputs: Local paths.
        is_generated: Returns whether an image in a directory is an output of east, which is skipped.

    Raises:
        EastError: An input is a URI, or there is no file to process.
    """
    for text in inputs:
        if "://" in text:
            raise EastError(f"{text}: `east detect` reads local files; use `east batch` for object storage")
    roots = [Path(os.path.abspath(text)) for text in inputs]  # noqa: PTH100 - normalizes "..", keeps symlinks
    directories = set(filter(os.path.isdir, roots))
    errors: dict[Path, FileError | None] = {}
    other_type_count = generated_count = 0
    for root in roots:
        for path, error in _list_directory(root) if root in directories else [(root, None)]:
            if error or path == root:
                errors[path] = error
            elif not _is_image(path):
                other_type_count += 1
            elif is_generated(Location.parse(path)):
                generated_count += 1
            else:
                errors[path] = None
    if not errors:
        hint = "; east's own drawings and crops are read only if named as files" if generated_count else ""
        raise EastError(f"{', '.join(inputs)}: no images or PDFs found{hint}")
    common_ancestor = os.path.commonpath([root if root in directories else root.parent for root in roots])
    files = [InputFile(path, path.relative_to(common_ancestor), error) for path, error in errors.items()]
    return InputListing(files, other_type_count, generated_count)


def _list_directory(root: Path) -> list[tuple[Path, FileError | None]]:
    """Return the files below `root` and the directories that cannot be listed with their errors, sorted by path."""
    entries: list[tuple[Path, FileError | None]] = []

    def add_error(directory: Location, error: FileError) -> None:
        entries.append((Path(directory.path), FileError(error.code, error.message.removeprefix(f"{directory}: "))))

    try:
        for entry in Location.parse(root).walk(on_error=add_error):
            entries.append((Path(entry.location.path), None))
    except FileError as error:
        add_error(Location.parse(root), error)
    return sorted(entries, key=lambda entry: entry[0].parts)


def _is_image(path: Path) -> bool:
    """Return whether `path` has the suffix or the signature of an image or PDF, so a corrupt `.jpg` is included."""
    if has_image_suffix(path.name):
        return True
    try:
        with path.open("rb") as file:
            return has_image_signature(file.read(SIGNATURE_BYTES))
    except OSError:
        return os.path.exists(path)  # noqa: PTH110 - an unreadable file gets an error row, a broken symlink does not
