import pytest

from east_core.datasets.synth.writing_systems import WRITING_SYSTEMS
from east_core.model.orientation import SCRIPTS
from east_core.scripts import detect_script


@pytest.mark.parametrize("script", SCRIPTS)
def test_letters_of_each_writing_system_have_its_script(script):
    system = WRITING_SYSTEMS[script]
    assert set(map(detect_script, system.consonants + system.vowels)) - {None} == {script}


@pytest.mark.parametrize(
    ("text", "expected"), [("12.50", None), ("", None), ("ვაშლი", "other"), ("(TV)ニュース", "cjk")]
)
def test_detect_script_returns_script_of_most_letters(text, expected):
    assert detect_script(text) == expected
