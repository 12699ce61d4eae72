"""Process-wide tuning for the processes that east owns. Importing `east_core` applies none of it."""

import ctypes
import logging
import os
import sys


def configure_process() -> None:
    """Tune the allocator, Pillow, logging and the environment of the current process. Idempotent.

    Only entry points call this: the CLI, the batch detector process, the Serve replica and the label workers.
    """
    from PIL import Image

    # glibc returns each decoded image to the kernel until a large block has been freed once, which raises its mmap
    # and trim thresholds. Without this, page faults cost more than decoding does.
    bytes(16 << 20)
    # The WebP and GIF plugins check this global internally, and would reject pages that `Limits` allows.
    Image.MAX_IMAGE_PIXELS = 1_000_000_000
    for library in ("pikepdf", "tifffile"):  # they log file defects that are either harmless or raised as FileError
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # These processes work on several pages at once. OpenCV's own threads would busy-wait after every resize.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    # Covers child processes and libraries that import ONNX Runtime before `east_core.model.onnx_session` does.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def release_free_memory() -> None:
    """Return the free parts of glibc's heaps to the kernel. Does nothing with other C libraries."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
