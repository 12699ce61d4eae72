"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel, ValidationError

from east_core.detection.engines import EngineKind

ModelFlag = Annotated[
    str, typer.Option("--model", help="small, large, a model directory, an object-store URI or models:/NAME@alias.")
]
EngineFlag = Annotated[
    EngineKind,
    typer.Option("--engine", help="auto selects torch on a GPU and ONNX Runtime on a CPU."),
]
RecognizerFlag = Annotated[
    str | None,
    typer.Option(
        "--recognizer",
        metavar="NAME",
        help="Also read the text, with tesseract, tesseract:LANGUAGE+LANGUAGE, rapidocr or MODULE:FACTORY.",
    ),
]
UprightFlag = Annotated[bool, typer.Option("--upright", help="Rotate each page of a PDF so that its text is upright.")]


def expand_configs(command: Callable[..., None] | None = None, *, without: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Decorator that replaces each pydantic-model parameter of a typer command with one flag per field.

    The command receives the validated models. Fields named in `without` get no flag and keep their defaults.
    """
    if command is None:
        return functools.partial(expand_configs, without=without)
    parameters = inspect.signature(command, eval_str=True).parameters.values()
    configs = {
        parameter.name: parameter.annotation
        for parameter in parameters
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, BaseModel)
    }

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, config in configs.items():
            field_values = {field: values.pop(field) for field in config.model_fields if field not in without}
            values[name] = _build_config(config, field_values)
        command(**values)

    flat_parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters if parameter.name not in configs
    ] + [flag for config in configs.values() for flag in _iter_flag_parameters(config) if flag.name not in without]
    expanded.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in flat_parameters}
    return expanded


def _get_flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def _iter_flag_parameters(config: type[BaseModel]) -> Iterator[inspect.Parameter]:
    for name, field in config.model_fields.items():
        flag_type: Any = field.annotation
        if get_origin(flag_type) is not Literal and any(get_origin(part) is tuple for part in get_args(flag_type)):
            flag_type = str  # the field parses its own text
        names = [] if field.default is True else [_get_flag_name(name)]  # typer then adds --no-NAME
        yield inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=Annotated[flag_type, typer.Option(*names, help=field.description)],
        )


def _build_config(config: type[BaseModel], values: dict[str, Any]) -> BaseModel:
    """Return `config(**values)`, or raise a usage error that names the invalid flag."""
    try:
        return config(**values)
    except ValidationError as error:
        details = error.errors()[0]
        flag = _get_flag_name(str(details["loc"][0])) if details["loc"] else None
        raise typer.BadParameter(details["msg"], param_hint=flag) from error
