"""Creates a recognizer from its name, as given to `--recognizer`."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from east_core.devices import Device
from east_core.errors import EastError
from east_core.recognition.protocol import Recognizer


def load_recognizer(name: str, threads: int | None = None, device: Device = "cpu") -> Recognizer:
    """Return the recognizer that `name` specifies, with its models loaded.

    Args:
        name: "tesseract", "tesseract:LANGUAGE+LANGUAGE", "rapidocr", or "MODULE:FACTORY" for a function or class that
            takes no arguments and returns a `Recognizer`. MODULE is installed or in the working directory.
        threads: CPU threads that a bundled adapter may use for one page; by default all.
        device: The detector's device. The RapidOCR adapter uses a GPU if ONNX Runtime has its CUDA provider.

    Raises:
        EastError: `name` is invalid, or the recognizer is not installed.
    """
    if (recognizer := _load_bundled_adapter(name, threads, device)) is not None:
        return recognizer
    with _allow_imports_from(Path.cwd()):
        try:
            custom_recognizer = _import_factory(name)()
        except TypeError as error:
            raise EastError(f"cannot call recognizer factory {name} without arguments: {error}") from error
    if not callable(custom_recognizer):
        raise EastError(f"recognizer factory {name} returned {type(custom_recognizer).__name__}; expected a callable")
    return custom_recognizer


def check_recognizer(name: str) -> None:
    """Raise `EastError` if `name` is invalid or not installed. A factory is not called: it may need a worker's GPU."""
    if _load_bundled_adapter(name, threads=1, device="cpu") is None:
        with _allow_imports_from(Path.cwd()):
            _import_factory(name)


def _load_bundled_adapter(name: str, threads: int | None, device: Device) -> Recognizer | None:
    """Return the adapter that `name` specifies, or None if it names no bundled one."""
    adapter_name, _, languages = name.partition(":")
    if adapter_name.lower() == "tesseract":
        from east_core.recognition.tesseract import TesseractRecognizer

        return TesseractRecognizer(languages or None, threads)
    if name.lower() == "rapidocr":
        from east_core.recognition.rapidocr import RapidOcrRecognizer

        return RapidOcrRecognizer(threads, device)
    return None


def _import_factory(name: str) -> Callable[[], Recognizer]:
    module_name, _, factory_name = name.partition(":")
    if not (module_name and factory_name):
        raise EastError(f"recognizer {name!r} is unknown; expected tesseract, rapidocr or MODULE:FACTORY")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EastError(f"cannot import recognizer {name}: {error}") from error


@contextmanager
def _allow_imports_from(directory: Path) -> Iterator[None]:
    """Put `directory` last on `sys.path` for the duration of the block, where it shadows no installed package."""
    sys.path.append(str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))
