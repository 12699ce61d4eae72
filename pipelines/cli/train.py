from typing import Annotated

import typer

from pipelines.cli.flags import expand_configs
from pipelines.train.settings import WorkerSettings

RECIPE_HELP = "finetune, small, large, paper-icdar2015, paper-coco-text, paper-td500, or a YAML file."
SetFlag = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the recipe, such as steps=500. Repeatable."),
]


@expand_configs
def command(
    recipe: Annotated[str, typer.Argument(help=RECIPE_HELP)],
    data: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]DATASET", help="A training dataset. Repeatable; NAME selects one of the recipe's sources."
        ),
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="Directory or URI for the checkpoint and the model.")],
    workers: WorkerSettings,
    val: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Validation dataset, for model selection and early stopping.")
    ] = None,
    overrides: SetFlag = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME[@ALIAS]", help="Add the model to MLflow's registry.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Discard the run in the output.")] = False,
) -> None:
    """Train or fine-tune a model, and print its directory, OUTPUT/model. The same command resumes an interrupted run.

    Example: east train finetune --data forms --val forms-val -o runs/forms
    """
    if overwrite:
        from pipelines.train.run_directory import check_recipe_is_not_output

        check_recipe_is_not_output(recipe, output)

    from pipelines.storage import Location
    from pipelines.train.driver import run_training
    from pipelines.train.recipe import RecipeRequest

    model_directory = run_training(
        RecipeRequest.parse(recipe, overrides or []),
        data,
        Location.parse(output),
        val=val,
        workers=workers,
        register=register,
        overwrite=overwrite,
    )
    typer.echo(model_directory)
