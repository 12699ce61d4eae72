"""`east prepare`."""

from typing import Annotated

import typer

from east_core.datasets.options import FormatName, ReadOptions
from pipelines.cli.flags import expand_configs


@expand_configs
def command(
    format: Annotated[FormatName, typer.Option(case_sensitive=False, help="The annotation format.")],
    images: Annotated[str, typer.Option(metavar="PATH", help="A directory or zip, local or in s3://, gs:// or az://.")],
    labels: Annotated[
        str, typer.Option(metavar="PATH", help="A file, directory or zip, local or in s3://, gs:// or az://.")
    ],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A new directory for the dataset.")],
    options: ReadOptions,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the dataset at the output.")] = False,
) -> None:
    """Convert images and their labels to a dataset for training and evaluation.

    Example: east prepare --format icdar --images ch4_training_images.zip --labels gt/ -o data/train
    """
    from pipelines.prepare import prepare_dataset
    from pipelines.progress import print_message

    dataset, pairing = prepare_dataset(format, images, labels, output, options, overwrite)
    totals = dataset.totals
    for example in totals.examples:
        print_message(example)
    if remaining_count := totals.repaired + totals.skipped - len(totals.examples):
        print_message(f"...and {remaining_count:,} more. The dataset's `repairs` column lists every repair.")
    if totals.skipped:
        print_message(f"Skipped bad images: {totals.skipped:,}.")
    for description, names in (
        ("labels without an image", pairing.missing_images),
        ("images without labels", pairing.unlabeled_images),
    ):
        if names:
            print_message(
                f"Skipped {description}: {len(names):,} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})."
            )
    if len(pairing.splits) > 1 and not options.split:
        print_message(f"This dataset mixes the splits {' and '.join(pairing.splits)}; select one with --split.")
    typer.echo(f"{dataset.location}: {totals}")
