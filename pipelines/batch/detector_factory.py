"""Create the job's `Detector`. The detector process imports this module, so it must not import Ray."""

from dataclasses import dataclass

from east_core import Detector, EastError, Limits, Options
from east_core.detection.engines import EngineKind
from pipelines.tracking.model_resolution import resolve_model


@dataclass(frozen=True)
class DetectorFactory:
    """A picklable callable that loads and warms up a single-threaded `Detector`.

    It raises EastError if the digest of `model` is not `digest`, or if the worker's reserved GPU is unusable.
    """

    model: str
    digest: str
    engine: EngineKind
    options: Options
    limits: Limits
    recognizer: str | None = None
    has_reserved_gpu: bool = False

    def __call__(self) -> Detector:
        model = resolve_model(self.model)
        detector = Detector(
            model,
            engine=self.engine,
            device="gpu" if self.has_reserved_gpu else "cpu",
            threads=1,
            limits=self.limits,
            recognizer=self.recognizer,
            **dict(self.options),
        )
        if detector.model.digest != self.digest:
            raise EastError(
                f"digest of model {self.model} changed during the job: "
                f"expected {self.digest}, got {detector.model.digest}"
            )
        detector.warm_up()
        return detector
