import json

import pytest

from east_core import Options
from pipelines.batch.state.migration import upgrade_job
from pipelines.batch.state.output import OutputSettings
from tests.support import ROOT

VERSION_1_JOB = json.loads((ROOT / "tests/fixtures/format_v1/batch_output/_job.json").read_text())


def make_settings(bundled_model="small", **options):
    settings = {"model_hash": "new digest", **Options(**options).model_dump(mode="json")}
    return OutputSettings(settings, Options().model_dump(mode="json"), bundled_model)


@pytest.mark.parametrize(
    ("stored_changes", "requested", "expected_names"),
    [
        ({}, {}, []),
        ({}, {"dpi": 200, "crop_margin": 0.1}, []),
        ({"dpi": 300}, {"dpi": 300}, []),
        ({"dpi": 300}, {}, ["dpi"]),
        ({}, {"lines": True}, ["lines"]),
        ({}, {"bundled_model": "large"}, ["model_hash"]),
        ({}, {"bundled_model": None}, ["model_hash"]),
        ({"model_hash": "custom"}, {}, ["model_hash"]),
        ({"model_hash": "custom"}, {"bundled_model": None}, ["model_hash"]),
    ],
)
def test_only_requested_differences_conflict_with_version_1_output(stored_changes, requested, expected_names):
    stored = upgrade_job(VERSION_1_JOB | {"settings": VERSION_1_JOB["settings"] | stored_changes})
    assert [conflict.split()[0] for conflict in make_settings(**requested).describe_conflicts(stored)] == expected_names
