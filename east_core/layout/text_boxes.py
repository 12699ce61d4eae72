"""The axis-aligned boxes of a deskewed page, and the array operations that group them.

A grouping is an (N,) array of labels that are consecutive from 0.
"""

from dataclasses import dataclass

import numpy as np

from east_core.geometry.spatial_index import find_overlapping_pairs, label_connected_components


@dataclass(frozen=True)
class TextBoxes:
    """N words, or runs of words on one baseline, that read toward +x. Each field has the shape (N,), in pixels."""

    left: np.ndarray
    right: np.ndarray
    y: np.ndarray  # of the center
    height: np.ndarray  # of the text

    def __len__(self) -> int:
        return len(self.left)

    @property
    def x(self) -> np.ndarray:
        return (self.left + self.right) / 2

    @property
    def width(self) -> np.ndarray:
        return self.right - self.left

    def mirror(self) -> "TextBoxes":
        return TextBoxes(-self.right, -self.left, self.y, self.height)

    def merge(self, labels: np.ndarray) -> "TextBoxes":
        """Return one box for each group. Its `y` and `height` are means, weighted by width."""
        return TextBoxes(
            compute_group_min(labels, self.left),
            compute_group_max(labels, self.right),
            compute_group_mean(labels, self.y, self.width),
            compute_group_mean(labels, self.height, self.width),
        )

    def find_in_windows(
        self, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices (windows, boxes) of all pairs in which the box's center line intersects the window."""
        bounds = np.hstack([[self.left, self.y, self.right, self.y], [left, top, right, bottom]])
        windows, boxes = find_overlapping_pairs(np.ascontiguousarray(bounds.T)).T
        is_match = (windows >= len(self)) & (boxes < len(self))
        return windows[is_match] - len(self), boxes[is_match]


def group_linked(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the labels of the connected components of `count` nodes with the edges (`first`, `second`)."""
    roots = label_connected_components(count, np.column_stack([first, second]))
    return (roots == np.arange(count)).cumsum()[roots] - 1


def select_group_min(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the smallest value of each label that occurs, by ascending label."""
    order = np.lexsort((values, labels))
    return order[np.diff(labels[order], prepend=-1) != 0]


def compute_group_min(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    minimums = np.full(labels.max() + 1, np.inf)
    np.minimum.at(minimums, labels, values)
    return minimums


def compute_group_max(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return -compute_group_min(labels, -values)


def compute_group_mean(labels: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(labels, values if weights is None else values * weights) / np.bincount(labels, weights)
