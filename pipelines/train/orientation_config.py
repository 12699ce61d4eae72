"""The settings of `east train-orientation`. Importing this module does not import torch."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from east_core.settings import Settings


class OrientationTrainingConfig(Settings):
    """The optimization settings of the orientation classifier."""

    steps: PositiveInt = 22_000
    """The number of optimizer steps."""
    batch_size: int = Field(96, ge=2, le=8192)
    """Patches per step."""
    fine_tune: bool = False
    """Start from the model's classifier instead of random weights."""
    learning_rate: PositiveFloat | None = None
    """The peak learning rate. Default: 0.004, or 0.0004 with --fine-tune."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the initial weights, the patches and the held-out images."""
    device: Literal["cpu", "gpu"] = "cpu"
    """The device to train on."""

    def get_learning_rate(self) -> float:
        """Return `learning_rate`, or its default for `fine_tune`."""
        return self.learning_rate or (4e-4 if self.fine_tune else 4e-3)
