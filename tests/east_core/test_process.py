import os
import subprocess
import sys

import pytest

HOST_PROGRAM = """
import io, os, warnings
from PIL import Image

def encode(image_format):
    file = io.BytesIO()
    Image.new("L", (300, 200)).save(file, image_format)
    return file.getvalue()

files = [encode(name) for name in ("JPEG", "PNG", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000")]
Image.MAX_IMAGE_PIXELS = 1000
warnings.simplefilter("error", Image.DecompressionBombWarning)
import cv2  # it sets LD_LIBRARY_PATH on import
environment = dict(os.environ)

from east_core import Detector
detector = Detector(engine="onnx")
assert [detector.detect(data)[0].width for data in files] == [300] * len(files)
assert Image.MAX_IMAGE_PIXELS == 1000
assert dict(os.environ) == environment
"""


@pytest.mark.slow
def test_detection_leaves_host_settings_unchanged_and_telemetry_disabled(tmp_path):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not list(tmp_path.rglob("*onnxruntime*"))  # where its telemetry stores the device ID


def test_configured_process_runs_opencv_on_calling_thread():
    code = "import cv2; from east_core import process; process.configure_process(); print(cv2.getNumThreads())"
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"
