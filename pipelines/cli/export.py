"""`east export`."""

from typing import Annotated

import typer


def command(
    model: Annotated[
        str, typer.Argument(help="small, large, a model directory, an object-store URI or models:/NAME@alias.")
    ],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A new directory, or the model's.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantize; fail if accuracy drops.")] = False,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="DATASET", help="Dataset for int8 calibration and validation.", show_default="rendered images"
        ),
    ] = None,
    images: Annotated[int, typer.Option(min=1, help="Number of int8 validation images.")] = 200,
    max_drop: Annotated[float, typer.Option(min=0, max=1, help="Maximum decrease in F from float to int8.")] = 0.01,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model at the output.")] = False,
) -> None:
    """Write a model directory with its ONNX graph, which the CPU engine runs.

    Example: east export run/model --int8 --data data/train -o fast
    """
    if data and not int8:
        raise typer.BadParameter("requires --int8", param_hint="--data")
    from pipelines.export import export
    from pipelines.storage import Location

    report = export(model, output, int8=int8, data=data, images=images, max_drop=max_drop, overwrite=overwrite)
    typer.echo(f"{Location.parse(output)}: {report or 'float graph'}")
