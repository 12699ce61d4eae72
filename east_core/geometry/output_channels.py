"""The layout and units of the network's output channels.

The maps have one cell per STRIDE x STRIDE pixels; cell (row, col) is centered on (4 col + 2, 4 row + 2).

    channel 0         score = sigmoid(c)
    rbox, 1 to 4      distance to the top, right, bottom and left side = DISTANCE_UNIT * exp(clamped c) pixels
    rbox, 5           angle = ANGLE_UNIT * c radians, clockwise on screen
    quad, 1 to 8      offsets x0, y0 .. x3, y3 from the cell's center to the vertices = OFFSET_UNIT * c pixels
"""

import math
from typing import Literal

Geometry = Literal["rbox", "quad"]

CHANNELS: dict[Geometry, int] = {"rbox": 6, "quad": 9}
STRIDE = 4
DISTANCE_UNIT = 16.0
LOG_DISTANCE_LIMIT = 5.0
ANGLE_UNIT = math.pi / 4
OFFSET_UNIT = 16.0
