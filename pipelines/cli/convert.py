"""`east convert`."""

from typing import Annotated

import typer

from east_core import Limits
from east_core.formats.documents import DocumentFormat
from pipelines.cli.flags import UprightFlag, expand_configs


@expand_configs(without=("max_crop_pixels",))
def command(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="A batch output, or a JSON Lines file of rows.")],
    to: Annotated[DocumentFormat, typer.Option(case_sensitive=False, help="The format of the documents.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="DIRECTORY", help="Where the documents go.")],
    limits: Limits,
    upright: UprightFlag = False,
) -> None:
    """Write a searchable PDF, text, hOCR or ALTO for each input, from stored rows. Exits with 1 if an input failed.

    A rerun writes only the documents that are missing or whose rows have changed.

    Example: east convert words --to pdf -o searchable
    """
    from pipelines.convert.driver import convert_results
    from pipelines.storage import Location

    if upright and to is not DocumentFormat.PDF:
        raise typer.BadParameter("it applies only to --to pdf", param_hint="--upright")
    is_complete = convert_results(Location.parse(results), Location.parse(output), to, upright, limits)
    raise typer.Exit(0 if is_complete else 1)
