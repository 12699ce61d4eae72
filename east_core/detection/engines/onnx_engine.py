"""The CPU engine."""

import threading

import numpy as np
from numpy.typing import NDArray

from east_core.concurrency import get_available_cpu_count
from east_core.detection.engines.padding import pad_image, round_up
from east_core.errors import EastError
from east_core.geometry.cells import Cells, select_cells
from east_core.model.directory import Model
from east_core.model.onnx_cache import resolve_graph_path
from east_core.model.onnx_session import INPUT_NAME, NETWORK_DIGEST_KEY, OUTPUT_NAME, open_session


class OnnxEngine:
    """Runs the network with ONNX Runtime on the calling thread, one image at a time: batching does not help a CPU."""

    name = "onnx"

    def __init__(self, model: Model, threads: int | None = None) -> None:
        threads = threads or get_available_cpu_count()
        path = resolve_graph_path(model)
        try:
            self._session = open_session(path, threads)
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
            raise EastError(f"{path}: not a usable ONNX graph; delete it, and it is exported again") from error
        graph_digest = self._session.get_modelmeta().custom_metadata_map.get(NETWORK_DIGEST_KEY)
        if graph_digest and graph_digest != model.network_digest:
            raise EastError(f"{path}: was exported from other weights; delete it, or run `east export` again")
        self._counter_lock, self._thread_state = threading.Lock(), threading.local()
        self.concurrency = max(1, get_available_cpu_count() // threads)
        self.calls = self.batches = 0

    def find_cells(self, pixels: NDArray[np.uint8], threshold: float) -> Cells:
        """See `Engine.find_cells`."""
        padded = self._get_input_buffer(round_up(pixels.shape[0]), round_up(pixels.shape[1]))
        pad_image(pixels, padded[0])
        [maps] = self._session.run([OUTPUT_NAME], {INPUT_NAME: padded})
        with self._counter_lock:
            self.calls += 1
            self.batches += 1
        return select_cells(maps[0], threshold)

    def _get_input_buffer(self, height: int, width: int) -> NDArray[np.uint8]:
        """Return the calling thread's buffer as (1, height, width, 3). A new one for each image causes page faults."""
        byte_count = height * width * 3
        if len(getattr(self._thread_state, "buffer", ())) < byte_count:
            self._thread_state.buffer = np.empty(byte_count, np.uint8)
        return self._thread_state.buffer[:byte_count].reshape(1, height, width, 3)
