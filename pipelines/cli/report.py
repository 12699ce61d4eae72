"""`east report`."""

from typing import Annotated

import typer


def command(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="A batch output, or a JSON Lines file of rows.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="The HTML file to write.")] = (
        "report.html"
    ),
    find: Annotated[
        str | None, typer.Option(metavar="WORD", help="Show the pages whose text contains this, in any letter case.")
    ] = None,
) -> None:
    """Write one HTML page to review a job: counts, errors, warnings, distributions, and the worst and random pages.

    Example: east report words -o report.html --find invoice
    """
    if find is not None and not find.strip():
        raise typer.BadParameter("expected a word or a phrase, found an empty string", param_hint="--find")

    from pipelines.report.driver import write_report
    from pipelines.report.search import TextQuery
    from pipelines.storage import Location

    write_report(Location.parse(results), Location.parse(output), TextQuery(find) if find else None)
