"""The flags of `east train` that select the hardware. They may change when a run resumes."""

from pydantic import Field

from east_core.devices import DeviceRequest
from east_core.settings import Settings


class WorkerSettings(Settings):
    """Each field is a flag, and its docstring is the help text."""

    device: DeviceRequest = "auto"
    """auto uses GPUs if the cluster currently has any. Use gpu if GPU nodes are only added on demand."""
    workers: int | None = Field(None, ge=1)
    """Training workers. By default one for each GPU, or without GPUs one for each node, with at least 4 crops each."""
    min_workers: int = Field(1, ge=1)
    """On a cluster that has lost nodes or is still growing, the minimum number of workers to train with."""
    cpus_per_worker: int | None = Field(None, ge=1)
    """Cores per worker when training on CPUs. By default all cores are divided among the workers."""
    label_workers: int | None = Field(None, ge=1)
    """Cores that make crops for each training worker. By default a GPU gets the free cores, up to 16."""
    retries: int = Field(5, ge=0)
    """Maximum number of automatic restarts after a worker fails."""
