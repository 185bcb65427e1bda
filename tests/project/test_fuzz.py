"""Keeps the fuzz targets working."""

import random
import sys

import pytest

from builders import ROOT

sys.path.insert(0, str(ROOT / "fuzz"))
import targets


@pytest.mark.parametrize("name", targets.TARGETS)
def test_seeds_pass_and_survive_damage(name):
    chance = random.Random(0)
    for seed in targets.seeds(name):
        targets.TARGETS[name](seed)
        for _ in range(20):
            at = chance.randrange(len(seed))
            targets.run(name, seed[:at] + chance.randbytes(chance.randrange(2)) + seed[at + chance.randrange(4) :])
