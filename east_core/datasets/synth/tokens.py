"""Generators of the tokens other than words: numbers, and the long unbroken strings of forms and screens."""

import string
from random import Random

from east_core.datasets.synth.writing_systems import generate_pseudoword

ISOLATED_CHARACTERS = "-----–—&+=/@x1234567777890"  # noqa: RUF001


def add_punctuation(rng: Random, text: str) -> str:
    """Return `text`, with punctuation attached in about 13% of calls."""
    templates = ("{}", "{},", "{}.", "{}:", "{}!", "{}?", "({})", '"{}"')
    return rng.choices(templates, (170, 9, 8, 4, 1, 1, 2, 1))[0].format(text)


def generate_number(rng: Random) -> str:
    """Return a single digit (30%), or an amount, date, time or part number."""
    if rng.random() < 0.3:
        return rng.choice(string.digits)
    amount, day, month = 10 ** rng.uniform(0, 5), rng.randint(1, 28), rng.randint(1, 12)
    prefix = _generate_string(rng, string.ascii_uppercase, 1, 3) + rng.choice(["", "-"])
    candidates = (
        f"{amount:.0f}",
        f"{amount:.2f}",
        f"{rng.choice('$€£#-')}{amount:,.2f}",
        f"{rng.randint(1, 99)}{rng.choice(['', '%', 'x', 'kg', 'th'])}",
        f"{rng.randint(1950, 2040)}-{month:02}-{day:02}",
        f"{day}/{month}/{rng.randint(10, 99)}",
        f"{month}:{rng.randint(0, 59):02}",
        prefix + _generate_string(rng, string.digits, 2, 7),
    )
    return rng.choice(candidates)


def generate_amount(rng: Random) -> str:
    """Return a price or a total, with a decimal point or a decimal comma."""
    template = rng.choices(["{:.2f}", "{:,.2f}", "-{:.2f}", "{:.2f}-", "${:.2f}", "{:.3f}"], (10, 3, 1, 1, 2, 1))[0]
    text = template.format(10 ** rng.triangular(-1, 5, 1))
    return text.translate(str.maketrans(".,", ",.")) if rng.random() < 0.3 else text


def generate_long_token(rng: Random) -> str:
    """Return an IBAN, URL, email address, path, hash, UUID or key: 15 to 80 characters without a space."""
    words = [generate_pseudoword(rng) for _ in range(6)]
    hexadecimal = f"{rng.getrandbits(256):064x}"
    query = rng.choice(["", "?id=" + generate_number(rng)])
    candidates = (
        _generate_string(rng, string.ascii_uppercase, 2, 2) + _generate_string(rng, string.digits, 16, 30),
        f"https://{words[0]}.example/{'/'.join(words[1 : rng.randint(2, 5)])}{query}",
        f"{words[0]}.{words[1]}@{words[2]}.example",
        f"/{'/'.join(words[:4])}_{words[4]}.{words[5][:3]}",
        hexadecimal[: rng.choice([32, 40, 64])],
        "-".join(hexadecimal[start:end] for start, end in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))),
        _generate_string(rng, string.ascii_letters + string.digits, 20, 48),
        "".join(words[:4]),
    )
    return rng.choice(candidates)


def _generate_string(rng: Random, characters: str, min_length: int, max_length: int) -> str:
    return "".join(rng.choices(characters, k=rng.randint(min_length, max_length)))
