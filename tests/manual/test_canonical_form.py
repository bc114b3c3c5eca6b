"""Compares the output of `hash --canonical` with RFC 8785."""

import json
import math
import random
import struct
from pathlib import Path

import pytest
import rfc8785
from support import PROJECT, run_checker

# Third-party data, which the repository may not redistribute. See `check_external_data` in .ci/common.sh.
VECTORS_DIRECTORY = PROJECT.parent / "shared/rfc8785"
ESCAPED_CHARACTERS = [*map(chr, range(0x20)), '"', "\\"]
# Includes a combining accent, which must not be normalized. U+1F600 sorts before U+E000 only in UTF-16.
UNESCAPED_CHARACTERS = list("19Aae /<\x7f\x80\xe9\u0301\u2028\u20ac\ue000\uffff\U0001f600")
# Values near the points where ECMAScript's number format changes.
BOUNDARY_NUMBERS = [0.0, -0.0, 100.0, 1e-6, 1e-7, 1e20, 1e21, 0.1 + 0.2, 5e-324, 1.7976931348623157e308, 2**53 - 1]


def canonicalize(payload_path):
    Path("envelope.json").write_text(run_checker("seal", "vector", payload_path))
    return run_checker("hash", "--canonical", "envelope.json")


def generate_string(generator):
    alphabet = generator.choice([UNESCAPED_CHARACTERS, UNESCAPED_CHARACTERS + ESCAPED_CHARACTERS])
    return "".join(generator.choices(alphabet, k=generator.randrange(5)))


def generate_double(generator):
    [number] = struct.unpack("<d", generator.randbytes(8))
    return number if math.isfinite(number) else 0.5


def generate_value(generator, depth):
    if depth == 0:
        constant = generator.choice([None, True, False, [], {}, *BOUNDARY_NUMBERS])
        return generator.choice([constant, generate_string(generator), generate_double(generator)])
    children = [generate_value(generator, depth - 1) for _ in range(8)]
    return generator.choice([children, {generate_string(generator): child for child in children}])


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_generated_payload_matches_another_implementation(seed, ensure_ascii):
    payload = generate_value(random.Random(seed), depth=4)
    Path("payload.json").write_text(json.dumps(payload, ensure_ascii=ensure_ascii, indent=1))
    assert canonicalize("payload.json") == rfc8785.dumps(payload).decode()


@pytest.mark.skipif(not VECTORS_DIRECTORY.exists(), reason=f"{VECTORS_DIRECTORY} is missing")
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_an_rfc_vector_matches_its_expected_output(name):
    expected = (VECTORS_DIRECTORY / f"output/{name}.json").read_text()
    assert canonicalize(VECTORS_DIRECTORY / f"input/{name}.json") == expected
