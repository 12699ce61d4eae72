"""ONNX Runtime sessions. Only this module imports the library, so that it always loads with telemetry disabled."""

import os
import tempfile
from pathlib import Path

# The library reads this variable once, on import; `disable_telemetry_events()` would run after its first report.
_host_value = os.environ.get("ORT_DISABLE_TELEMETRY")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import onnxruntime
finally:
    if _host_value is None:
        del os.environ["ORT_DISABLE_TELEMETRY"]
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = _host_value

INPUT_NAME = "pixels"  # uint8 RGB, (1, H, W, 3)
OUTPUT_NAME = "maps"  # float32, (1, C, H/4, W/4)
OPSET = 20
RUNTIME_VERSION: str = onnxruntime.__version__
NETWORK_DIGEST_KEY = "east.network_digest"  # graph metadata: the digest of the exported network


def has_cuda_provider() -> bool:
    """Return whether the installed build of ONNX Runtime is the one for CUDA."""
    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def open_session(graph: Path | bytes, threads: int, use_cuda: bool = False) -> onnxruntime.InferenceSession:
    """Open a session for `graph`, a file or a serialized graph, that uses `threads` CPU threads for each run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it would cache an allocation plan for every input size
    options.log_severity_level = 4  # errors are raised as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores for decoding between runs
    # The default search would time every convolution algorithm for each new input size.
    gpu_providers = [("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})] if use_cuda else []
    return onnxruntime.InferenceSession(graph, options, providers=[*gpu_providers, "CPUExecutionProvider"])


def simplify_graph(graph: bytes) -> bytes:
    """Return the serialized `graph` with constants folded and redundant nodes removed, in standard operators."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(path := Path(directory, "simple.onnx"))
        onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return path.read_bytes()
