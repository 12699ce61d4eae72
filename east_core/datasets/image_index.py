"""Resolution of the image names in label and result files to image paths."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from east_core.errors import EastError

# Label Studio stores an upload as upload/PROJECT/PREFIX-NAME, with a random prefix and a sanitized name.
UPLOAD_PATTERN = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-([^/]+)$")


class ImageIndex:
    """Looks up images by full path, then by successively shorter path suffixes, down to the file name.

    Letter case, the path separator and the extension are only used to break ties.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths_by_suffix: dict[str, list[str]] = defaultdict(list)
        self._paths = list(paths)
        for path in self._paths:
            parts = _split_path(path)
            # The file name with its extension is a key too, for label files named `photo.jpg.txt`.
            for suffix in {*_list_suffixes(_strip_extension(parts)), parts[-1]}:
                self._paths_by_suffix[suffix].append(path)

    def find_path(self, name: str, label_uri: str) -> str | None:
        """Return the path of the image that the label file `label_uri` calls `name`, or None if there is none.

        Raises:
            EastError: two images match `name` equally well.
        """
        parts = _split_path(name)
        paths = next(filter(None, map(self._paths_by_suffix.get, _list_suffixes(_strip_extension(parts)))), None)
        if paths is None and (upload := UPLOAD_PATTERN.search(name)):
            parts = _split_path(upload[1])
            paths = self._paths_by_upload_name.get(parts[0])
        if paths is None or len(paths) == 1:
            return paths[0] if paths else None

        def compute_similarity(path: str) -> tuple[bool, bool, int, bool]:
            other = _split_path(path)
            return (
                other[-1] == parts[-1],
                _strip_extension(other) == _strip_extension(parts),
                len(_get_directory_words(other) & _get_directory_words(parts)),  # train_gt/1.txt -> train_images/1.jpg
                posixpath.splitext(posixpath.basename(path))[0] in name,
            )

        first, second = sorted(paths, key=compute_similarity, reverse=True)[:2]
        if compute_similarity(first) == compute_similarity(second):
            raise EastError(f"{label_uri}: {name} could be {first} or {second}; rename one of these images")
        return first

    @cached_property
    def _paths_by_upload_name(self) -> dict[str, list[str]]:
        paths_by_name = defaultdict(list)
        for path in self._paths:
            paths_by_name[re.sub(r"[^-\w.]", "", _split_path(path)[-1].replace(" ", "_"))].append(path)
        return paths_by_name


def format_page_id(path: str, page: int) -> str:
    """Return the sample id for the zero-based `page` of a file: `path` for page 0, otherwise `path#page=N`."""
    return f"{path}#page={page}" if page else path


def _split_path(path: str) -> list[str]:
    """Return the components of `path` after normalizing Unicode, letter case and separators."""
    return posixpath.normpath(unicodedata.normalize("NFC", path.strip()).casefold().replace("\\", "/")).split("/")


def _get_directory_words(parts: list[str]) -> set[str]:
    return set(re.findall(r"[^\W_]+", "/".join(parts[:-1])))


def _strip_extension(parts: list[str]) -> list[str]:
    return [*parts[:-1], posixpath.splitext(parts[-1])[0]]


def _list_suffixes(parts: list[str]) -> list[str]:
    """["a", "b"] -> ["a/b", "b"]."""
    return ["/".join(parts[start:]) for start in range(len(parts))]
