"""The overwrite rule, applied to the files of a model directory."""

import json
from collections.abc import Iterable
from typing import Any, BinaryIO

from east_core.errors import EastError
from east_core.model.directory import CONFIG_FILE, GRAPH_FILE, WEIGHTS_FILE
from east_core.model.onnx_session import NETWORK_DIGEST_KEY
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, ORIENTATION_WEIGHTS_FILE, PATCHES_INPUT_NAME
from pipelines.storage.backends.base import is_temporary_name
from pipelines.storage.location import Location
from pipelines.storage.output_formats import make_format_check
from pipelines.storage.outputs import check_output_directory, check_output_file


def _read_tensor_names(stream: BinaryIO) -> set[str]:
    return set(json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), 1 << 24))))


def _read_graph(stream: BinaryIO) -> Any:
    import onnx

    return onnx.load_from_string(stream.read())


_STREAM_CHECKS = {
    CONFIG_FILE: lambda stream: {"format_version", "network", "cell_threshold"} <= json.load(stream).keys(),
    WEIGHTS_FILE: lambda stream: {"merge", "final", "head"} <= {n.split(".")[0] for n in _read_tensor_names(stream)},
    GRAPH_FILE: lambda stream: any(entry.key == NETWORK_DIGEST_KEY for entry in _read_graph(stream).metadata_props),
    ORIENTATION_WEIGHTS_FILE: lambda stream: {"0.weight", "16.running_mean", "20.bias"} <= _read_tensor_names(stream),
    ORIENTATION_GRAPH_FILE: lambda stream: _read_graph(stream).graph.input[0].name == PATCHES_INPUT_NAME,
}
MODEL_FILE_CHECKS = {name: make_format_check(check) for name, check in _STREAM_CHECKS.items()}


def check_model_output(directory: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Raise EastError unless a model may be written to `directory`. Replacing a model requires `overwrite`."""
    check_output_directory(directory, inputs)
    for name, is_own in MODEL_FILE_CHECKS.items():
        check_output_file(directory / name, is_own)
    if not overwrite and any((directory / name).exists() for name in MODEL_FILE_CHECKS):
        raise EastError(f"{directory} already contains a model; choose another output, or add --overwrite")


def delete_model_files(directory: Location) -> None:
    """Delete the model files that east wrote in `directory`, and the directory itself if no other file is in it."""
    for name, is_own in MODEL_FILE_CHECKS.items():
        if (file := directory / name).is_file() and (not file.stat().size or is_own(file)):
            file.delete()
    if all(is_temporary_name(entry.location.name) for entry in directory.walk()):
        directory.delete()
