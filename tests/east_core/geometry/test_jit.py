import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import east_core
from east_core.geometry import nms
from tests.support import require_executable


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a directory read-only")
@pytest.mark.slow
def test_kernels_run_on_read_only_file_system(tmp_path):
    shutil.copytree(
        Path(east_core.__file__).parent / "geometry", tmp_path / "east_core/geometry", ignore=lambda *_: ["__pycache__"]
    )
    (tmp_path / "east_core/__init__.py").touch()
    code = "from east_core.geometry.polygons import allocate_clip_buffer as w; print(w().ndim, w.stats.cache_path)"
    script = 'mount --bind -o ro "$HOME" "$HOME" && cd "$HOME" && exec "$@"'
    command = [require_executable("unshare"), "--mount", "sh", "-c", script, "sh", sys.executable, "-c", code]
    result = subprocess.run(command, env={"HOME": tmp_path, "PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert result.stdout == "3 None\n", result.stderr


def test_kernels_are_cached_and_release_gil():
    assert nms._merge_rows.targetoptions["nogil"]
    assert nms._merge_rows.stats.cache_path


@pytest.mark.slow
def test_compilation_is_announced_once_and_not_when_cached(tmp_path):
    code = "from east_core.geometry import polygons, quads; polygons.compute_bounds(quads.as_quads(range(8)))"
    command = [sys.executable, "-c", code + "; polygons.allocate_clip_buffer()"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, cached = (subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in "12")
    assert cold.stderr.count("Compiling east's kernels") == 1
    assert cached.stderr == ""
