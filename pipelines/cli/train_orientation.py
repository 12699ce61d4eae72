"""`east train-orientation`."""

from typing import Annotated

import typer

from pipelines.cli.flags import ModelFlag, expand_configs
from pipelines.train.orientation_config import OrientationTrainingConfig


@expand_configs
def command(
    data: Annotated[list[str], typer.Option(metavar="DATASET", help="A prepared or rendered dataset. Repeatable.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A new directory for the model.")],
    config: OrientationTrainingConfig,
    model: ModelFlag = "small",
) -> None:
    """Train the classifier of text rotation and script, and write a copy of --model that uses it.

    Example: east train-orientation --data data/rendered --data data/train -o oriented
    """
    from pipelines.storage import Location
    from pipelines.train.orientation import train_orientation

    report = train_orientation(data, model, output, config)
    typer.echo(f"{Location.parse(output)}: {report}")
