"""The two distributions of this code: east-ray has every dependency, and east-lite those of CPU detection."""

from collections.abc import Iterator
from contextlib import contextmanager

from east_core.errors import EastError

FULL_INSTALL_HINT = "run `pip uninstall east-lite`, then `pip install .` in a clone of east"


@contextmanager
def explain_missing_dependency(feature: str, alternative: str = "") -> Iterator[None]:
    """Under east-lite, convert a failed import inside the block to an `EastError` that says what to install.

    Args:
        feature: What the user requested, as the subject of the message, such as "BatchDetector".
        alternative: Another way to proceed, which ends the message.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import distributions

        if not any(distributions(name="east-lite")):
            raise
        raise EastError(
            f"{feature} needs {str(error.name).partition('.')[0]}, which east-lite omits; "
            + ", or ".join(filter(None, [FULL_INSTALL_HINT, alternative]))
        ) from error
