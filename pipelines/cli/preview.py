from typing import Annotated

import typer

from pipelines.cli.train import RECIPE_HELP, SetFlag

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def command(
    datasets: Annotated[
        list[str], typer.Argument(metavar="[NAME=]DATASET...", help="Datasets, as in `east train --data`.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="The image file to write.")] = "preview.jpg",
    recipe: Annotated[str, typer.Option(help=RECIPE_HELP)] = "finetune",
    overrides: SetFlag = None,
    count: Annotated[int, typer.Option(min=1, max=256, help="Number of crops to draw.")] = 16,
) -> None:
    """Draw the first crops that training would use, with their label maps.

    Labeled boxes are outlined in yellow. Text cells are green, and cells that the loss ignores are red.

    Example: east preview forms --set augment.scale=1,2 -o preview.jpg
    """
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if output.lower().endswith(suffix)), None)
    if suffix is None:
        raise typer.BadParameter(f"the file name must end in {', '.join(IMAGE_SUFFIXES)}", param_hint="--output")

    from east_core.imaging.markers import encode_marked_image
    from pipelines.storage import Location
    from pipelines.storage.output_formats import is_preview
    from pipelines.storage.outputs import check_output_file
    from pipelines.train.data_sources import build_sampler, open_sources, render_preview
    from pipelines.train.recipe import load_recipe

    location = Location.parse(output)
    check_output_file(location, is_preview)
    resolved = load_recipe(recipe, overrides or [])
    sources = open_sources(resolved, datasets)
    # The preview shows only the score map, which is the same for both geometries.
    sampler = build_sampler(resolved, sources, "rbox")
    location.write_bytes(encode_marked_image(render_preview(sampler, count), "preview", suffix))
    typer.echo(location)
