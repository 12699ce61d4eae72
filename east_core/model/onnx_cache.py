"""A per-user cache of ONNX graphs for model directories that contain none."""

from pathlib import Path

import platformdirs

from east_core.errors import EastError
from east_core.model.directory import GRAPH_FILE, Model

GRAPH_VERSION = 1  # increment when the exporter's output changes


def resolve_graph_path(model: Model) -> Path:
    """Return the path of the model's ONNX graph, exporting it to the cache if necessary.

    Raises:
        EastError: The cache is not writable, or the network cannot be exported.
    """
    if (model_graph_path := model.path / GRAPH_FILE).exists():
        return model_graph_path
    path = platformdirs.user_cache_path("east") / "graphs" / f"{model.network_digest}-v{GRAPH_VERSION}.onnx"
    if not path.exists():
        try:
            _export_with_lock(model, path)
        except OSError as error:
            raise EastError(
                f"{path.parent}: cannot cache the model's graph ({error.strerror}); "
                "set XDG_CACHE_HOME to a writable directory, or use a model that `east export` wrote"
            ) from error
    return path


def _export_with_lock(model: Model, path: Path) -> None:
    """Export the graph to `path` under a file lock, so that concurrent processes export it only once."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            from east_core.model.export import write_graph

            write_graph(model, path)
