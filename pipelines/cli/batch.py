"""`east batch`."""

import sys
from typing import Annotated

import typer

from east_core import Limits, Options
from pipelines.batch.config import Columns, JobConfig
from pipelines.cli.flags import EngineFlag, ModelFlag, RecognizerFlag, expand_configs


@expand_configs
def command(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="Directories, quoted patterns, manifests (text, CSV, Parquet) or shards (tar, zip, Parquet).",
        ),
    ],
    config: JobConfig,
    columns: Columns,
    options: Options,
    limits: Limits,
    output: Annotated[str | None, typer.Option("-o", "--output", help="The directory or prefix for the parts.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Only print the URIs that the inputs expand to.")] = False,
    model: ModelFlag = "small",
    engine: EngineFlag = "auto",
    recognizer: RecognizerFlag = None,
) -> None:
    """Find the words in any number of files, local or in s3://, gs:// or az://, and write Parquet, a row per page.

    The same command resumes a stopped job, and later processes only new and changed files. An invalid file gets an
    error row; the exit code is 1 only if the job did not finish, or nearly every file failed.

    Example: east batch s3://archive/scans -o s3://archive/words
    """
    if list_only:
        from pipelines.batch.inputs.listing import list_entries
        from pipelines.storage import Location

        for entry in list_entries(inputs, columns, Location.parse(output) if output else None):
            sys.stdout.buffer.write(f"{entry.row_uri}\n".encode())  # a manifest, so UTF-8 in any locale
        return
    if output is None:
        raise typer.BadParameter("specify a directory or prefix for the results", param_hint="--output")

    from pipelines.batch.driver import run_batch
    from pipelines.progress import print_message

    report = run_batch(
        inputs,
        output,
        model=model,
        engine=engine,
        options=options,
        limits=limits,
        columns=columns,
        config=config,
        recognizer=recognizer,
    )
    print_message(report)
