"""The `east` command. Each subcommand is the function `command` in the module of its name."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from east_core.errors import EastError
from east_core.installation import explain_missing_dependency
from east_core.process import configure_process

COMMANDS = {
    "detect": "Find the words in files and directories.",
    "batch": "Find the words in a directory, bucket or manifest, on Ray.",
    "convert": "Turn result rows into searchable PDFs, text, hOCR or ALTO.",
    "report": "Review or search result rows in one HTML page.",
    "serve": "Run the HTTP endpoint.",
    "prepare": "Convert annotations to a dataset.",
    "synth": "Render a dataset.",
    "preview": "Draw the training crops of a dataset.",
    "train": "Train or fine-tune a model.",
    "train-orientation": "Train the classifier of text rotation and script.",
    "evaluate": "Score a model or result files.",
    "export": "Write a model directory with its ONNX graph.",
    "submit": "Run any of these as a job on a Ray cluster.",
}


def build_app(selected_command: str) -> typer.Typer:
    """Return the CLI application. Only `selected_command` is imported, which keeps start-up fast."""
    app = typer.Typer(
        help="The EAST text detector: find words, train models, run batch jobs and serve.",
        epilog="Example: east detect photo.jpg --draw boxes",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for name, summary in COMMANDS.items():
        module_name = f"{__name__}.{name.replace('-', '_')}"
        function = import_module(module_name).command if name == selected_command else lambda: None
        app.command(name, short_help=summary)(function)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code: 1 for a failure, 2 for a usage error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    atexit.register(gc.freeze)  # the garbage collection at exit would take a sixth of a short command's time
    if arguments[0] in COMMANDS:
        configure_process()
    try:
        with explain_missing_dependency("this command"):
            return build_app(arguments[0])(arguments, prog_name="east", standalone_mode=False) or 0
    except typer.TyperException as error:
        command = f"east {arguments[0]}" if arguments[0] in COMMANDS else "east"
        cause = " ".join(error.format_message().replace("Value error, ", "").split())
        return _report_error(f"{cause} (see `{command} --help`)", 2)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if (message := _get_user_error_message(error)) is None:
            raise
        return _report_error(message, 1)


def _get_user_error_message(error: BaseException | None) -> str | None:
    """Return the message of the user error in `error`'s cause chain, which includes Ray's wrappers; None for a bug."""
    while error is not None:
        if (wrapped := getattr(error, "cause", None)) is not None:
            error = wrapped
        elif isinstance(error, EastError):
            return str(error)
        elif isinstance(error, OSError) and error.strerror:
            return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        else:
            error = error.__cause__
    return None


def _report_error(message: str, exit_code: int) -> int:
    """Print `message` as one line on standard error, and return `exit_code`."""
    from pipelines.progress import print_message  # not at module level: rich is slow to import

    print_message(f"east: {' '.join(message.split(chr(10)))}")
    return exit_code
