"""Writes one word list per language for `east synth --words`. Usage: python -m training_data.word_lists OUTPUT

Needs the wordfreq package and Debian's hunspell-th.
"""

import random
from pathlib import Path

import typer
import wordfreq

# A language is listed as often as it should be sampled within its script.
LANGUAGES = "en en en en en en de de fr es it pl tr vi ru uk el ar ar fa ur ur he hi bn ta zh ja ko".split()  # noqa: SIM905
THAI_DICTIONARY = Path("/usr/share/hunspell/th_TH.dic")
WORD_COUNT = 20_000


def write_word_lists(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for index, language in enumerate(LANGUAGES):
        frequencies = wordfreq.get_frequency_dict(language, "small")
        words = [word for word in frequencies if not any(map(str.isdigit, word))]
        weights = [frequencies[word] ** 0.8 for word in words]  # flatter than in running text, for more variety
        (output / f"{index}-{language}.txt").write_text(" ".join(rng.choices(words, weights, k=WORD_COUNT)), "utf-8")
    (output / "th.txt").write_text(
        " ".join(rng.sample(THAI_DICTIONARY.read_text("utf-8").split(), WORD_COUNT)), "utf-8"
    )


if __name__ == "__main__":
    typer.run(write_word_lists)
