"""Enforce the limits on crop output."""

import threading

from east_core.errors import ErrorCode, FileError
from east_core.imaging.limits import Limits


class CropBudget:
    """Counts the crop pixels of one file or request. Threads may share it."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._reserved_count, self._lock = limits, 0, threading.Lock()

    def reserve(self, pixel_count: int) -> None:
        """Account for the crops of one page, before they are made.

        Raises:
            FileError: The page's crops exceed `max_pixels`, or those of all pages so far `max_crop_pixels`. Nothing
                is reserved in that case.
        """
        with self._lock:
            total = self._reserved_count + pixel_count
            for scope, count, name in ("file", total, "max_crop_pixels"), ("page", pixel_count, "max_pixels"):
                if count > (limit := getattr(self._limits, name)):
                    cause = f"the crops of the {scope} have {count:,} pixels, over the limit of {limit:,} ({name})"
                    raise FileError(ErrorCode.TOO_MANY_PIXELS, f"{cause}; decrease crop_height or crop_margin")
            self._reserved_count = total
