import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from east_core.detection.engines import create_engine
from east_core.errors import EastError
from east_core.model import export
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.model.onnx_cache import resolve_graph_path
from east_core.model.weights import load_network, save_model


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(BUNDLED_MODELS["small"], tmp_path / "run" / "model")


def change_config(model_directory, **changes):
    path = model_directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_digest_depends_on_contents_and_not_on_path(model_directory):
    small = Model.open("small")
    assert Model.open(model_directory).digest == small.digest
    change_config(model_directory, threshold=0.9)
    assert Model.open(model_directory).digest != small.digest
    assert Model.open(model_directory).network_digest == small.network_digest


def test_config_with_bom_and_crlf_is_read(model_directory):
    path = model_directory / "config.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Model.open(model_directory).config == Model.open("small").config


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2, "novelty": 1}, "format version 2"),
        ({"format_version": None}, "no format_version"),
        ({"threshold": 7}, "threshold"),
        ({"treshold": 0.7}, "treshold: no such setting"),
        ({"network": {"widths": [8, 8, 8]}}, "not the weights of the network"),
    ],
)
def test_invalid_config_error_names_cause(model_directory, changes, cause):
    change_config(model_directory, **changes)
    with pytest.raises(EastError, match=cause):
        load_network(Model.open(model_directory))


@pytest.mark.parametrize(
    ("name", "engine"), [("config.json", "onnx"), ("model.onnx", "onnx"), ("model.safetensors", "torch")]
)
def test_truncated_file_error_names_file(model_directory, name, engine):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:100])
    with pytest.raises(EastError, match=name):
        create_engine(Model.open(model_directory), engine)


def test_wrong_path_error_has_hint(model_directory):
    with pytest.raises(EastError, match="smal: no such model; use small, large"):
        Model.open("smal")
    with pytest.raises(EastError, match=f"did you mean {model_directory}"):
        Model.open(model_directory.parent)


def test_graph_exported_from_other_weights_is_rejected(model_directory):
    model = Model.open(model_directory)
    network = load_network(model)
    network.head.bias.data += 1
    save_model(network, model.config, model_directory)
    assert not (model_directory / "model.onnx").exists()

    shutil.copy(BUNDLED_MODELS["small"] / "model.onnx", model_directory)
    with pytest.raises(EastError, match="exported from other weights"):
        create_engine(Model.open(model_directory), "onnx")


@pytest.mark.slow
def test_model_without_graph_is_exported_once(model_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (model_directory / "model.onnx").unlink()
    exports, export_float_graph = [], export.export_float_graph
    monkeypatch.setattr(export, "export_float_graph", lambda network: exports.append(1) or export_float_graph(network))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: create_engine(Model.open(model_directory), "onnx", threads=1), range(3)))
    assert len(exports) == 1
    assert resolve_graph_path(Model.open(model_directory)).is_relative_to(tmp_path / "cache")
    assert {file.name for file in model_directory.iterdir()} == {"config.json", "model.safetensors"}


def test_unwritable_cache_error_has_hint(model_directory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(model_directory / "config.json"))
    (model_directory / "model.onnx").unlink()
    with pytest.raises(EastError, match="set XDG_CACHE_HOME"):
        resolve_graph_path(Model.open(model_directory))
