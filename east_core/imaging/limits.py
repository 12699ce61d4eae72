"""Limits on the size of an input file."""

from pydantic import Field

from east_core.errors import ErrorCode, FileError
from east_core.settings import Settings

MAX_PIXEL_LIMIT = 1_000_000_000  # the upper bound of `Limits.max_pixels`
SIDE_MULTIPLE = 32  # the network's input height and width are multiples of its largest stride
DEFAULT_DPI = 200
PAPER_INCHES = (7, 30)  # the range of a page's longer side in which its declared resolution is plausible


class Limits(Settings):
    """Size limits, checked before an input is decoded."""

    max_bytes: int = Field(2 << 30, gt=0)
    """The maximum file size, in bytes."""
    max_pixels: int = Field(300_000_000, gt=0, le=MAX_PIXEL_LIMIT)
    """The maximum pixel count of a page, before and after scaling."""
    max_pages: int = Field(10_000, gt=0)
    """The maximum page count of a file."""
    max_crop_pixels: int = Field(10_000_000_000, gt=0)
    """The maximum total pixel count of the crops of a file. Those of one page are also limited by max_pixels."""

    def check_bytes(self, byte_count: int) -> None:
        """Raise FileError if `byte_count` exceeds `max_bytes`."""
        if byte_count > self.max_bytes:
            message = f"the file has {byte_count:,} bytes, over the limit of {self.max_bytes:,} (max_bytes)"
            raise FileError(ErrorCode.TOO_MANY_BYTES, message)

    def allows(self, width: int, height: int) -> bool:
        """Return whether a page is within `max_pixels` once its sides are padded to at least SIDE_MULTIPLE."""
        return max(width, SIDE_MULTIPLE) * max(height, SIDE_MULTIPLE) <= self.max_pixels

    def check_pixels(self, width: int, height: int) -> None:
        """Raise FileError if a page of `width` x `height` exceeds `max_pixels`."""
        if not self.allows(width, height):
            message = f"a page of {width}x{height} is over the limit of {self.max_pixels:,} pixels (max_pixels)"
            raise FileError(ErrorCode.TOO_MANY_PIXELS, message)

    def check_scaled_pixels(self, page_size: tuple[int, int], scaled_size: tuple[int, int]) -> None:
        """Raise FileError if a page of `page_size` may not be resized to `scaled_size`, both (width, height)."""
        self.check_pixels(*scaled_size)

    def check_pages(self, page_count: int) -> None:
        """Raise FileError if `page_count` exceeds `max_pages`."""
        if page_count > self.max_pages:
            message = f"the file has more pages than the limit of {self.max_pages:,} (max_pages)"
            raise FileError(ErrorCode.TOO_MANY_PAGES, message)
