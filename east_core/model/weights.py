"""Load a network from a model directory, and save one to it."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from east_core.errors import EastError
from east_core.model.config import ModelConfig
from east_core.model.directory import CONFIG_FILE, GRAPH_FILE, WEIGHTS_FILE, Model
from east_core.model.network import East


def load_network(model: Model) -> East:
    """Return the model's network in float32 on the CPU, in evaluation mode.

    Raises:
        EastError: The weights file is unreadable, or does not match the architecture in the config.
    """
    network, path = East(model.config.network), model.path / WEIGHTS_FILE
    try:
        network.load_state_dict(_dequantize_weights(load_file(path)))
    except (SafetensorError, OSError) as error:
        raise EastError(f"{path}: cannot be read ({error}); copy the model again") from error
    except RuntimeError as error:
        raise EastError(f"{path}: these are not the weights of the network that {CONFIG_FILE} describes") from error
    return network.eval()


def save_model(network: East, config: ModelConfig, directory: Path) -> None:
    """Write the weights and the config to `directory`, and delete its ONNX graph, which has the previous weights."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / GRAPH_FILE).unlink(missing_ok=True)
    state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    (directory / WEIGHTS_FILE).write_bytes(save(state))
    config = config.model_copy(update={"network": network.config})
    (directory / CONFIG_FILE).write_text(config.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _dequantize_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert int8 weights to float, using the per-output-channel scales stored as `NAME.scale`."""
    scales = {name: f"{name}.scale" for name in stored if f"{name}.scale" in stored}
    return {
        name: tensor * stored[scales[name]] if name in scales else tensor
        for name, tensor in stored.items()
        if name not in scales.values()
    }
