"""The input, output and files of the orientation classifier. Importing this module does not import torch.

The classifier maps uint8 gray patches of shape (N, PATCH_HEIGHT, PATCH_WIDTH) to logits of shape (N, 4 + 11): the
clockwise rotation of the glyphs within the patch (0, 90, 180, 270 degrees), followed by SCRIPTS.
"""

from pathlib import Path
from typing import Literal, get_args

Script = Literal[
    "latin", "cyrillic", "greek", "arabic", "hebrew", "devanagari", "bengali", "tamil", "thai", "cjk", "hangul"
]
SCRIPTS: tuple[Script, ...] = get_args(Script)
ROTATION_COUNT = 4
PATCH_HEIGHT, PATCH_WIDTH = 32, 80

ORIENTATION_WEIGHTS_FILE = "orientation.safetensors"
ORIENTATION_GRAPH_FILE = "orientation.onnx"
BUNDLED_ORIENTATION_DIRECTORY = Path(__file__).parents[1] / "weights"
PATCHES_INPUT_NAME, LOGITS_OUTPUT_NAME = "patches", "logits"


def find_orientation_directory(model_directory: Path) -> Path:
    """Return `model_directory` if it contains a file of a classifier, otherwise the bundled classifier's directory."""
    names = ORIENTATION_WEIGHTS_FILE, ORIENTATION_GRAPH_FILE
    has_classifier = any((model_directory / name).exists() for name in names)
    return model_directory if has_classifier else BUNDLED_ORIENTATION_DIRECTORY
