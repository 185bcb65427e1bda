"""Keeps the fuzz targets working, and replays what fuzzing has found."""

import random
import sys

import pytest

from builders import ROOT

sys.path.insert(0, str(ROOT / "fuzz"))
import targets

CRASHES = []


@pytest.mark.parametrize("name", targets.TARGETS)
def test_seeds_pass_and_survive_damage(name):
    chance = random.Random(0)
    for seed in targets.seeds(name):
        targets.TARGETS[name](seed)
        for _ in range(20):
            at = chance.randrange(len(seed))
            targets.run(name, seed[:at] + chance.randbytes(chance.randrange(2)) + seed[at + chance.randrange(4) :])


@pytest.mark.parametrize(("name", "data"), CRASHES)
def test_an_input_that_once_crashed(name, data):
    targets.run(name, data)
