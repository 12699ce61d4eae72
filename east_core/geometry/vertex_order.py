"""The choice of a quad's first vertex, shared by NumPy code and kernels. This module does not import numba."""

from typing import Any

import numpy as np


def find_first_vertex(along_x: Any, along_y: Any, across_x: Any, across_y: Any, angle: Any) -> Any:
    """Return the index of the edge whose direction is closest to `angle`, given the axes of a clockwise quad.

    The arguments are arrays, or scalars in a kernel.
    """
    along, across = np.cos(np.arctan2(along_y, along_x) - angle), np.cos(np.arctan2(across_y, across_x) - angle)
    is_reversed = along + across < 0
    return 2 * is_reversed + ((1 - 2 * is_reversed) * (across - along) > 0)
