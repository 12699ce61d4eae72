"""The overwrite rule: east replaces only files that east wrote, and never an input.

Every command checks its outputs here before it starts to work. `output_formats` recognizes the files that east writes.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cache
from pathlib import Path

from east_core.errors import EastError
from pipelines.storage.location import Location
from pipelines.storage.uris import AZURE_SCHEMES

FormatCheck = Callable[[Location], bool]


def check_output_file(output: Location, is_own: FormatCheck, inputs: Iterable[Location] = ()) -> None:
    """Raise EastError unless the file `output` may be written.

    It may if it is missing, empty, a device or a pipe, or recognized by `is_own`, and is not one of the `inputs`.
    """
    check_output_files([output], is_own, inputs)


def check_output_files(outputs: Iterable[Location], is_own: FormatCheck, inputs: Iterable[Location] = ()) -> None:
    """As `check_output_file` for each of `outputs`, in time linear in the number of outputs and inputs."""
    get_input_identities = cache(lambda: set(map(_get_identity, inputs)))
    for output in outputs:
        path_type = output.get_type()
        if path_type is None:
            _check_ancestors(output)
        elif path_type == "directory":
            raise EastError(f"{output} is a directory, but this output is a file; choose another output")
        elif _get_identity(output) in get_input_identities():
            raise EastError(f"{output} is both an input and an output; choose another output")
        elif output.stat().size and not is_own(output):
            raise EastError(
                f"{output} exists and is not an earlier output of this command; choose another output, or delete it"
            )


def check_output_directory(output: Location, inputs: Iterable[Location] = ()) -> None:
    """Raise EastError if the directory `output` is a file or one of the `inputs`. Its contents are not checked."""
    path_type = output.get_type()
    if path_type is None:
        _check_ancestors(output)
    elif path_type == "file":
        raise EastError(f"{output} is a file, but this output is a directory; choose another output")
    elif any(is_same_location(output, location) for location in inputs):
        raise EastError(f"{output} is both an input and an output; choose another output")


def check_new_directory(output: Location) -> None:
    """Raise EastError unless the directory `output` is missing or has no files, for outputs that are never replaced."""
    check_output_directory(output)
    if output.exists() and any(output.walk()):
        raise EastError(f"{output} is not an empty directory; choose a new directory, or delete it")


def check_distinct_outputs(outputs: Iterable[Location]) -> None:
    """Raise EastError if two of `outputs` are the same file."""
    identities = set()
    for output in outputs:
        if (identity := _get_identity(output)) in identities:
            raise EastError(f"{output} is given for two outputs; choose a different path for each")
        identities.add(identity)


def is_same_location(first: Location, second: Location) -> bool:
    """Return whether two locations are the same file or directory, including through links."""
    return _get_identity(first) == _get_identity(second)


def _check_ancestors(output: Location) -> None:
    """Raise EastError if the missing local path `output` cannot be created because it lies below a file."""
    if output.is_local:
        ancestor = next(parent for parent in Path(output.path).parents if parent.exists())
        if not ancestor.is_dir():
            raise EastError(f"{output} cannot be created, because {ancestor} is a file; choose another output")


def _get_identity(location: Location) -> Hashable:
    if not location.is_local:
        return "az" if location.scheme in AZURE_SCHEMES else location.scheme, location.path
    try:
        status = Path(location.path).stat()
    except OSError:
        return location.resolve()
    return (status.st_dev, status.st_ino) if status.st_ino else location.resolve()  # some mounts have no inode numbers
