"""The numba decorators of all compiled functions."""

import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Inlining lets LLVM drop the reference counts of the array views that kernels pass each other.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
_SOURCE_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _CompilationNotice(event.Listener):
    """Logs one warning when numba first compiles a kernel. Loading a kernel from the cache triggers no event."""

    is_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.is_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("east_core."):
            self.is_logged = True
            logging.getLogger("east_core").warning("Compiling east's kernels on first use; this takes 10 to 20 s")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


def kernel(function: Function) -> Function:
    """Compile `function` on first call, in nopython mode, without the GIL and with an on-disk cache."""
    # numba invalidates a cache entry only when the kernel's own file changes, although its callees are inlined.
    # Cache files are named after `__qualname__`, so the digest also invalidates them when a callee changes.
    function.__qualname__ += f"_{_SOURCE_DIGEST:08x}"
    try:
        return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # no writable cache directory (installation and home are read-only): compile per process
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Compile `function` into the kernels that call it. It must not allocate. A call from Python is interpreted.

    Without a Python wrapper and reference counting, it compiles several times faster than a kernel.
    """
    return register_jitable(_nrt=False, **_OPTIONS)(function)
