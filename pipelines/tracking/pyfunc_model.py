"""Packaging of a model directory as an MLflow model with the `python_function` flavor.

The result is still a model directory: MLflow's files are added next to east's, and nothing is pickled.
"""

import shutil
import warnings
import zipfile
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

import east_core
from east_core.detection.result_schema import RESULT_SCHEMA
from east_core.model.directory import BUNDLED_MODELS, GRAPH_FILE, MODEL_FILES, Model
from pipelines.tracking import pyfunc_loader

# east is not on PyPI, so a model stores the source of `east_core` and requires only the libraries that it imports.
DETECTION_REQUIREMENTS = (
    *("filelock", "imagecodecs", "loky", "numba", "numpy", "onnxruntime", "opencv-python-headless", "pi-heif"),
    *("pikepdf", "pillow", "platformdirs", "pydantic", "pypdfium2", "shapely", "tifffile", "typing-extensions"),
)
EXPORT_REQUIREMENTS = ("onnx", "safetensors", "timm", "torch", "torchvision")  # for a model without an ONNX graph

_LOADER_MODULE = "east_pyfunc_loader"
_OMITTED_FIELDS = ("crop", "text", "text_score", "text_source")  # no parameter of the model enables them


def save_pyfunc_model(model: Model, directory: Path) -> None:
    """Write `model` as an MLflow model to `directory`, which must be missing or empty. Other files are not copied."""
    requirements = ["mlflow", *DETECTION_REQUIREMENTS]
    if not (model.path / GRAPH_FILE).exists():
        requirements += EXPORT_REQUIREMENTS
    with TemporaryDirectory() as code_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example was not provided")  # validating one would run the model
        loader_path = shutil.copyfile(pyfunc_loader.__file__, Path(code_directory, f"{_LOADER_MODULE}.py"))
        mlflow.pyfunc.save_model(
            str(directory),
            loader_module=_LOADER_MODULE,
            code_paths=[str(loader_path)],
            signature=_build_signature(model),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in requirements],
        )
    for name in MODEL_FILES:
        if (model.path / name).exists():
            shutil.copyfile(model.path / name, directory / name)
    _write_source_archive(directory / pyfunc_loader.SOURCE_ARCHIVE)


def _build_signature(model: Model) -> ModelSignature:
    parameters = [ParamSpec("threshold", "double", model.config.threshold), ParamSpec("lines", "boolean", False)]
    return ModelSignature(
        inputs=Schema([ColSpec("binary", "image")]),
        # With two columns, `spark_udf` infers a struct. It cannot convert a lone column of arrays of structs.
        outputs=Schema(
            [ColSpec(Array(_to_mlflow_type(pa.struct(RESULT_SCHEMA))), "pages"), ColSpec("long", "box_count")]
        ),
        params=ParamSchema(parameters),
    )


def _to_mlflow_type(arrow_type: pa.DataType) -> Array | Object | DataType:
    if pa.types.is_struct(arrow_type):
        fields = [field for field in arrow_type if field.name not in _OMITTED_FIELDS]
        return Object([Property(field.name, _to_mlflow_type(field.type), required=False) for field in fields])
    if pa.types.is_nested(arrow_type):
        return Array(_to_mlflow_type(arrow_type.value_type))
    if pa.types.is_integer(arrow_type):
        return DataType.long
    return DataType.double if pa.types.is_floating(arrow_type) else DataType.string


def _write_source_archive(path: Path) -> None:
    """Zip the `east_core` package, without the bundled detectors."""
    package = Path(east_core.__file__).parent
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(package.rglob("*")):
            if file.is_file() and file.parent.name != "__pycache__" and file.parent not in BUNDLED_MODELS.values():
                archive.write(file, file.relative_to(package.parent))
