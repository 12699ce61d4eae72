"""`east synth`: loads the user's fonts, words and backgrounds, and renders a dataset from them."""

from collections.abc import Callable, Sequence
from functools import partial

from east_core.concurrency import map_with_prefetch
from east_core.datasets.synth import DEFAULT_SIZE, Kind, render_sample, resolve_kinds
from east_core.datasets.synth.assets import Assets, build_assets
from east_core.datasets.synth.fonts import FONT_SUFFIXES, Font
from east_core.errors import EastError
from east_core.imaging.decoding import has_image_suffix
from pipelines.dataset import Dataset, build_dataset, check_output
from pipelines.progress import print_message
from pipelines.storage import Location

SEEDS_PER_DATASET = 10**9  # the stride between the sample seeds of datasets, so that they have no image in common
MIN_IMAGES_FOR_RAY = 300  # threads render this many images in about Ray's startup time
MAX_WORD_FILE_BYTES = 256 << 20
MAX_WORD_COUNT = 1_000_000  # in total, since the words are serialized for every worker


def render_dataset(
    output_uri: str,
    count: int,
    *,
    seed: int = 0,
    size: int = DEFAULT_SIZE,
    kinds: Sequence[Kind] = (),
    fonts: Sequence[str] = (),
    handwriting_fonts: Sequence[str] = (),
    backgrounds: Sequence[str] = (),
    words: Sequence[str] = (),
    overwrite: bool = False,
) -> Dataset:
    """Render `count` images of `size` x `size` pixels to a dataset at `output_uri`.

    `fonts`, `handwriting_fonts`, `backgrounds` and `words` are paths or URIs of files or directories.

    Raises:
        EastError: the output cannot be used, or an asset is missing or invalid.
    """
    input_locations = [Location.parse(uri) for uri in (*fonts, *handwriting_fonts, *backgrounds)]
    check_output(Location.parse(output_uri), overwrite, input_locations)
    assets = load_assets(fonts, handwriting_fonts, words, backgrounds)
    first_seed = seed * SEEDS_PER_DATASET
    return build_dataset(
        range(first_seed, first_seed + count),
        partial(render_sample, assets=assets, size=size, kinds=resolve_kinds(kinds, assets)),
        output_uri,
        overwrite=overwrite,
        input_locations=input_locations,
        min_items_for_ray=MIN_IMAGES_FOR_RAY,
        description="Rendering",
    )


def load_assets(
    fonts: Sequence[str], handwriting_fonts: Sequence[str], words: Sequence[str], backgrounds: Sequence[str]
) -> Assets:
    """Load the assets at these paths or URIs, and print the scripts that will be rendered and what is skipped."""
    printed, handwritten = _load_fonts(fonts), _load_fonts(handwriting_fonts)
    word_files = _find_files(words, lambda name: name.lower().endswith(".txt"), ".txt files", accept_named_file=True)
    word_lists = [_read_words(file, MAX_WORD_COUNT // len(word_files)) for file in word_files]
    assets = build_assets(printed, handwritten, word_lists, _find_files(backgrounds, has_image_suffix, "images"))
    vocabularies = list(assets.iter_vocabularies())
    used_fonts = {font for item in vocabularies for font in (*item.fonts, *item.handwriting_fonts)}
    if unused_fonts := {*printed, *handwritten}.difference(used_fonts, assets.icon_fonts):
        print_message(f"Skipped fonts that cannot render the words: {len(unused_fonts):,}.")
    word_count, used_word_count = sum(map(len, word_lists)), sum(len(item.words) for item in vocabularies)
    if used_word_count < word_count:
        print_message(f"Skipped words in scripts without a font: {1 - used_word_count / word_count:.1%}.")
    print_message(f"Scripts: {', '.join(sorted(assets.vocabularies))}.")
    return assets


def _find_files(
    uris: Sequence[str], is_match: Callable[[str], bool], description: str, accept_named_file: bool = False
) -> list[Location]:
    """Return the sorted files at or below `uris` whose name satisfies `is_match`. Each URI must yield one."""
    files = []
    for root in map(Location.parse, uris):
        if not root.exists():
            raise EastError(f"{root}: no such file or directory")
        if accept_named_file and not root.is_dir():
            files.append(root)
            continue
        # Hidden files include macOS resource forks, which have the suffix of the file that they belong to.
        matches = [file for file, _, _ in root.walk() if is_match(file.name) and not file.name.startswith(".")]
        if not matches:
            raise EastError(f"{root}: contains no {description}")
        files += matches
    return sorted(files)


def _load_fonts(uris: Sequence[str]) -> list[Font]:
    files = _find_files(uris, lambda name: name.lower().endswith(FONT_SUFFIXES), f"fonts ({', '.join(FONT_SUFFIXES)})")
    fonts = [Font(file) for file in files]
    list(map_with_prefetch(Font.load, fonts))  # fills the cache concurrently, which matters in object storage
    return fonts


def _read_words(file: Location, max_count: int) -> list[str]:
    """Return the whitespace-separated words of `file`, with repetitions, subsampled evenly to `max_count`."""
    try:
        words = file.read_bytes(MAX_WORD_FILE_BYTES).decode("utf-8-sig").split()
    except UnicodeDecodeError as error:
        raise EastError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    if not words:
        raise EastError(f"{file}: contains no words")
    return words[:: 1 + len(words) // (max_count + 1)]
