"""The overwrite rule, applied to the files of a model directory."""

from collections.abc import Iterable

from east_core.errors import EastError
from east_core.model.directory import CONFIG_FILE, GRAPH_FILE, WEIGHTS_FILE
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, ORIENTATION_WEIGHTS_FILE
from pipelines.storage.backends.base import is_temporary_name
from pipelines.storage.location import Location
from pipelines.storage.output_formats import (
    is_model_config,
    is_model_graph,
    is_model_weights,
    is_orientation_graph,
    is_orientation_weights,
)
from pipelines.storage.outputs import check_output_directory, check_output_file

_FORMAT_CHECKS = {
    CONFIG_FILE: is_model_config,
    WEIGHTS_FILE: is_model_weights,
    GRAPH_FILE: is_model_graph,
    ORIENTATION_WEIGHTS_FILE: is_orientation_weights,
    ORIENTATION_GRAPH_FILE: is_orientation_graph,
}


def check_model_output(directory: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Raise EastError unless a model may be written to `directory`. Replacing a model requires `overwrite`."""
    check_output_directory(directory, inputs)
    for name, is_own in _FORMAT_CHECKS.items():
        check_output_file(directory / name, is_own)
    if not overwrite and any((directory / name).exists() for name in _FORMAT_CHECKS):
        raise EastError(f"{directory} already contains a model; choose another output, or add --overwrite")


def delete_model_files(directory: Location) -> None:
    """Delete the model files that east wrote in `directory`, and the directory itself if no other file is in it."""
    for name, is_own in _FORMAT_CHECKS.items():
        if (file := directory / name).is_file() and (not file.stat().size or is_own(file)):
            file.delete()
    if all(is_temporary_name(entry.location.name) for entry in directory.walk()):
        directory.delete()
