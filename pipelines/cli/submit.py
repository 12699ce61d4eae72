"""`east submit`."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli import COMMANDS


def command(
    arguments: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="An east command, or any other program.")
    ],
    address: Annotated[
        str, typer.Option(metavar="URL", envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"], help="Ray's dashboard.")
    ] = "http://127.0.0.1:8265",
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An environment variable; not a secret. Repeatable.")
    ] = None,
    working_dir: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, metavar="DIR", help="A directory to upload and run the job in."),
    ] = None,
    runtime_env: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="FILE", help="Additional runtime_env keys, as YAML."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Stream the logs and exit with the job's code, or print its ID.")] = True,
) -> None:
    """Run a command as a job on a Ray cluster, with this installation's code and models.

    The cluster's token is read from RAY_AUTH_TOKEN or ~/.ray/auth_token. Ctrl-C stops the log stream, not the job.

    Example: east submit --address http://head:8265 -- batch s3://bucket/scans -o s3://bucket/words
    """
    from pipelines import submit
    from pipelines.progress import print_message

    job = submit.SubmittedJob.submit(
        address,
        submit.build_entrypoint(arguments, COMMANDS),
        submit.build_runtime_env(runtime_env, working_dir, env or []),
    )
    print_message(f"Submitted. To stop it: ray job stop --address {job.address} {job.id}")
    if not wait:
        typer.echo(job.id)
        return
    try:
        raise typer.Exit(job.stream_logs(lambda text: typer.echo(text, nl=False)))
    except KeyboardInterrupt:
        print_message(f"The job is still running. Its logs: ray job logs --follow --address {job.address} {job.id}")
        raise
