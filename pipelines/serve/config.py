"""The endpoint's settings: the flags of `east serve`, and the `args` of a Serve config."""

import math
from typing import Self

from pydantic import Field, model_validator

from east_core.detection.engines import EngineKind
from east_core.detection.options import Options
from east_core.devices import Device
from east_core.errors import ErrorCode, FileError
from east_core.imaging.limits import MAX_PIXEL_LIMIT, Limits
from east_core.settings import Settings

_DEFAULT_CPUS_PER_REPLICA = 2
_MAX_CPUS_PER_GPU = 8  # enough to decode and postprocess as fast as one GPU runs the network


class RequestLimits(Limits):
    """Limits for one request. The defaults keep each process of the server below 1.5 GB."""

    max_bytes: int = Field(100 << 20, gt=0, le=1 << 30)
    """The maximum size of a request body, in bytes."""
    max_pixels: int = Field(150_000_000, gt=0, le=MAX_PIXEL_LIMIT)
    """The maximum pixel count of a page. With a numeric scale, twice the scaled size counts in addition."""
    max_pages: int = Field(1000, gt=0)
    """The maximum number of pages in one file."""
    max_crop_pixels: int = Field(100_000_000, gt=0)
    """The maximum total pixel count of the crops of one request."""
    max_response_bytes: int = Field(100 << 20, gt=0, le=1 << 30)
    """The maximum size of a response, in bytes, including crops and previews."""
    max_buffered_bytes: int = Field(1 << 30, gt=0)
    """The total size of the uploads that one gateway holds in memory; at least twice max_bytes is used."""
    upload_idle_timeout_s: float = Field(20, gt=0)
    """Seconds without data after which an upload is dropped; during shutdown, also a response that is not read."""
    timeout_s: float = Field(300, gt=0)
    """The timeout of a request in seconds, including its upload and its time in the queue."""

    def check_scaled_pixels(self, page_size: tuple[int, int], scaled_size: tuple[int, int]) -> None:
        """Count the page, which stays in memory, and twice the scaled size: for its pixels and its candidate boxes."""
        super().check_scaled_pixels(page_size, scaled_size)
        if math.prod(page_size) + 2 * math.prod(scaled_size) > self.max_pixels:
            raise FileError(
                ErrorCode.TOO_MANY_PIXELS,
                f"a {page_size[0]}x{page_size[1]} page plus twice its scaled size of {scaled_size[0]}x{scaled_size[1]} "
                f"is over the limit of {self.max_pixels:,} pixels (max_pixels); decrease dpi or scale",
            )


class Scaling(Settings):
    """The number of replicas, and the resources of each."""

    min_replicas: int = Field(1, ge=0)
    """Replicas that always run. With 0, the first request after an idle period waits for one to start."""
    max_replicas: int | None = Field(None, ge=1)
    """The maximum number of replicas. Default: as many as fit on the cluster at startup."""
    cpus: int | None = Field(None, ge=1)
    """Cores for each replica. Default: 2, or up to 8 for each GPU."""
    gpus: float | None = Field(None, ge=0, le=1)
    """The fraction of a GPU for each replica, such as 1 or 0.25. Default: 1 if the cluster has any."""
    upscale_delay_s: float = Field(5, ge=0)
    """Seconds of high load before replicas are added."""
    downscale_delay_s: float = Field(300, ge=0)
    """Seconds of low load before replicas are removed."""
    max_queued: int = Field(100, ge=1)
    """Requests that may wait in a gateway for a replica. Further requests get a 503."""
    gateways: int = Field(1, ge=1)
    """Processes that receive requests and pass them to the replicas. `east serve` is itself the only gateway."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas ({self.max_replicas}) is below min_replicas ({self.min_replicas})")
        return self

    def resolve_defaults(self, cluster_cpu_count: int, cluster_gpu_count: int) -> Self:
        """Return a copy with `cpus`, `gpus` and `max_replicas` computed for a cluster of the given size."""
        gpus = min(1, cluster_gpu_count) if self.gpus is None else self.gpus
        gpu_slots = int(cluster_gpu_count / gpus) if gpus else 0
        preferred_cpus = (
            min(_MAX_CPUS_PER_GPU * gpus, cluster_cpu_count / gpu_slots) if gpu_slots else _DEFAULT_CPUS_PER_REPLICA
        )
        # A cluster that has only its head node has no CPUs.
        cpus = self.cpus or max(1, int(min(preferred_cpus, cluster_cpu_count or preferred_cpus)))
        capacity = min(gpu_slots, cluster_cpu_count // cpus) if gpus else cluster_cpu_count // cpus
        max_replicas = self.max_replicas or max(1, self.min_replicas, capacity)
        return self.model_copy(update={"cpus": cpus, "gpus": gpus, "max_replicas": max_replicas})

    @property
    def resources(self) -> dict[str, float]:
        """The Ray resources of one replica. Valid after `resolve_defaults`."""
        return {"CPU": self.cpus or 0, "GPU": self.gpus or 0}


class ServeConfig(Settings):
    """All settings of the endpoint. Ray shows them to cluster users, so the API key comes from EAST_API_KEY instead."""

    model: str = "small"
    """Any value that `--model` accepts."""
    engine: EngineKind = "auto"
    """auto selects torch for a replica with a GPU, else ONNX Runtime."""
    recognizer: str | None = None
    """Any value that `--recognizer` accepts. It may import code, so requests cannot set it."""
    allow_anonymous: bool = False
    """Serve other machines without an API key."""
    options: Options = Options()
    """The defaults for requests."""
    limits: RequestLimits = RequestLimits()
    scaling: Scaling = Scaling()

    @property
    def device(self) -> Device:
        """The device of a replica. Valid after `resolve_defaults`."""
        return "gpu" if self.scaling.gpus else "cpu"

    def resolve_defaults(self, cluster_cpu_count: int, cluster_gpu_count: int) -> Self:
        """Return a copy with `engine` and `scaling` resolved for a cluster of the given size."""
        scaling = self.scaling.resolve_defaults(cluster_cpu_count, 0 if self.engine == "onnx" else cluster_gpu_count)
        default_engine = "torch" if scaling.gpus else "onnx"
        engine = default_engine if self.engine == "auto" else self.engine
        return self.model_copy(update={"scaling": scaling, "engine": engine})
