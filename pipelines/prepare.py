"""`east prepare`: the driver parses labels and pairs them with images; workers read, validate and write the images."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from east_core.datasets.annotations import Annotation
from east_core.datasets.formats import find_standard_splits, get_reader, read_annotations
from east_core.datasets.image_index import ImageIndex
from east_core.datasets.importing import import_sample
from east_core.datasets.options import FormatName, ReadOptions
from east_core.datasets.readers.icdar import select_icdar_files
from east_core.datasets.sample import Sample
from east_core.errors import EastError, FileError
from east_core.imaging.decoding import has_image_suffix
from pipelines.dataset import Dataset, build_dataset, check_output
from pipelines.storage import Location
from pipelines.storage.file_sources import DirectorySource, open_file_source, read_label_files

MIN_IMAGES_FOR_RAY = 2000  # threads process this many images in about Ray's startup time
SKIP_HINT = "or add --skip-bad-images to skip it"


class LabeledImage(NamedTuple):
    """An image's path, relative to its source, and its annotation."""

    path: str
    annotation: Annotation


@dataclass(frozen=True)
class LabelPairing:
    """The result of pairing annotations with image files."""

    pairs: list[LabeledImage]
    """Sorted by image path and page, so that the same labels give the same dataset in any format."""
    unlabeled_images: list[str]
    """Images without an annotation. They may contain text, so they are excluded from the dataset."""
    missing_images: list[str]
    """Image names in the annotations that match no file."""
    splits: list[str]
    """Those of "train", "val" and "test" that the annotations belong to."""


def prepare_dataset(
    format: FormatName, images_uri: str, labels_uri: str, output_uri: str, options: ReadOptions, overwrite: bool = False
) -> tuple[Dataset, LabelPairing]:
    """Convert images and their labels to a dataset at `output_uri`.

    Args:
        images_uri: a directory or zip archive, local or in object storage.
        labels_uri: the same, or a single file.
        overwrite: replace an existing dataset at `output_uri`.

    Raises:
        EastError: the output cannot be used, the labels are invalid, or an image is missing or corrupt.
    """
    check_output(Location.parse(output_uri), overwrite, map(Location.parse, (images_uri, labels_uri)))
    images = open_file_source(images_uri)
    pairing = pair_labels(format, images, open_file_source(labels_uri), options)
    dataset = build_dataset(
        pairing.pairs,
        partial(load_sample, images, format, options),
        output_uri,
        overwrite=overwrite,
        skip_unreadable=options.skip_bad_images,
        input_locations=[images.location],
        min_items_for_ray=MIN_IMAGES_FOR_RAY,
        description="Preparing",
    )
    return dataset, pairing


def pair_labels(
    format: FormatName, images: DirectorySource, labels: DirectorySource, options: ReadOptions
) -> LabelPairing:
    """Parse all labels and find the image of each, so that label errors are raised before Ray starts.

    Raises:
        EastError: there are no images or labels, an image is labeled twice, or a labeled image is missing and
            `options.skip_bad_images` is not set.
    """
    paths = [path for path in images.list_paths() if has_image_suffix(path)]
    if not paths:
        raise EastError(f"{images} contains no images; check --images")
    _, suffixes = get_reader(format, options)
    files, index = read_label_files(labels, suffixes), ImageIndex(paths)
    selected_files = select_icdar_files(list(files), index) if format == "icdar" else files
    annotations = read_annotations(selected_files, format, options)
    if not annotations:
        raise EastError(f"{labels} contains no labels; check --labels and --format")
    pairs: dict[tuple[str, int], LabeledImage] = {}
    unmatched = []
    for annotation in annotations:
        path = index.find_path(annotation.image, annotation.file)
        if path is None:
            unmatched.append(annotation)
        elif other := pairs.get((path, annotation.page)):
            raise EastError(
                f"{images.uri(path)} is labeled twice: as {other.annotation.image} in {other.annotation.file} "
                f"and as {annotation.image} in {annotation.file}; keep one"
            )
        else:
            pairs[path, annotation.page] = LabeledImage(path, annotation)
    if unmatched and not (pairs and options.skip_bad_images):
        others = f", nor for {len(unmatched) - 1:,} more" if len(unmatched) > 1 else ""
        raise EastError(
            f"{unmatched[0].file}: {images} has no image for {unmatched[0].image}{others}; "
            f"check --images{f', {SKIP_HINT}' if pairs else ''}"
        )
    labeled_paths = {path for path, _ in pairs}
    return LabelPairing(
        pairs=[pairs[key] for key in sorted(pairs)],
        unlabeled_images=[path for path in paths if path not in labeled_paths],
        missing_images=[annotation.image for annotation in unmatched],
        splits=find_standard_splits(annotations),
    )


def load_sample(images: DirectorySource, format: FormatName, options: ReadOptions, pair: LabeledImage) -> Sample:
    """Read the image of `pair` from `images` and return its validated sample. Raises FileError with the image's URI."""
    uses_stored_pixels = options.exif == "stored" if options.exif else format == "td500"
    image = images.read(pair.path)
    try:
        return import_sample(pair.path, image, pair.annotation, uses_stored_pixels)
    except FileError as error:
        hint = "" if options.skip_bad_images else f"; fix it, {SKIP_HINT}"
        raise FileError(error.code, f"{images.uri(pair.path)}: {error}{hint}") from error
