"""The health notes of a model's main template, without the rest of a review."""

from chatproof.pin.verify import read_one
from chatproof.probe.confine import Sandbox
from chatproof.probe.health import Health
from chatproof.probe.samples import Samples


def health_of(source):
    model = read_one(source)
    with Sandbox() as sandbox:
        return list(Health(Samples(model.in_use, model, sandbox)).notes())
