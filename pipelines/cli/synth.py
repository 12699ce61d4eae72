"""`east synth`."""

from typing import Annotated

import typer

from east_core.datasets.synth import DEFAULT_SIZE, Kind


def command(
    count: Annotated[int, typer.Option(min=1, max=10**8, help="The number of images.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A new directory for the dataset.")],
    kind: Annotated[
        list[Kind] | None,
        typer.Option(case_sensitive=False, help="The layout. Repeatable.", show_default="a mix of all"),
    ] = None,
    fonts: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="A font or a directory of fonts. Repeatable.", show_default="DejaVu and STIX"
        ),
    ] = None,
    handwriting_fonts: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Like --fonts, for handwriting.", show_default="distorted --fonts"),
    ] = None,
    backgrounds: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A directory of photographs without text. Repeatable.", show_default="drawn"),
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="UTF-8 text in one language, or a directory of such .txt files. Repeatable.",
            show_default="pseudowords",
        ),
    ] = None,
    size: Annotated[int, typer.Option(min=128, max=4096, help="The side of an image, in pixels.")] = DEFAULT_SIZE,
    seed: Annotated[int, typer.Option(min=0, help="Datasets of different seeds have no image in common.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the dataset at the output.")] = False,
) -> None:
    """Render a dataset of documents, screens and signs with word boxes.

    Example: east synth --count 10000 --fonts /usr/share/fonts -o data/rendered
    """
    from pipelines.synth import render_dataset

    dataset = render_dataset(
        output,
        count,
        seed=seed,
        size=size,
        kinds=kind or (),
        fonts=fonts or (),
        handwriting_fonts=handwriting_fonts or (),
        backgrounds=backgrounds or (),
        words=words or (),
        overwrite=overwrite,
    )
    typer.echo(f"{dataset.location}: {dataset.totals}")
