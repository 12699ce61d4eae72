"""east-lite's metadata agrees with east-ray's. `.ci/check-lite` installs and runs it."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())
LITE = tomllib.loads((ROOT / "packaging/lite/pyproject.toml").read_text())


def collect_distributions(requirements):
    """Return the names of the distributions that installing `requirements` brings in, without extras."""
    names, pending = set(), list(requirements)
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            pending += requires(name) or []
    return names


@pytest.mark.parametrize("key", ["version", "license", "requires-python", "scripts", "optional-dependencies"])
def test_metadata_is_the_same(key):
    assert LITE["project"][key] == FULL["project"][key]


def test_packages_are_links_to_the_same_code():
    packages = LITE["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert packages == FULL["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert [(ROOT / "packaging/lite" / name).resolve() for name in packages] == [ROOT / name for name in packages]


def test_dependencies_are_a_subset_without_the_large_libraries():
    assert set(LITE["project"]["dependencies"]) <= set(FULL["project"]["dependencies"])
    assert not collect_distributions(LITE["project"]["dependencies"]) & {"torch", "ray", "mlflow", "pyarrow"}


@pytest.mark.slow
def test_detect_imports_only_what_lite_installs():
    installed = collect_distributions(LITE["project"]["dependencies"]) | {"east-ray"}
    absent_modules = [
        module
        for module, distributions in packages_distributions().items()
        if not installed & set(map(canonicalize_name, distributions)) and module not in sys.stdlib_module_names
    ]
    assert "torch" in absent_modules
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent_modules}))  # None makes an import fail
from pipelines.cli import main
sys.exit(main(["detect", {str(ROOT / "examples")!r}, "--draw", "drawings", "--crops", "crops", "--icdar", "a.zip"]))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert '"quad"' in process.stdout
