"""The health notes of a model's main template, without the rest of a review."""

from functools import cache, partial

from chatproof.pin.verify import read_one
from chatproof.probe.confine import Sandbox
from chatproof.probe.health import Health
from chatproof.probe.sample_forms import first_form


def health_of(source):
    model = read_one(source)
    with Sandbox() as sandbox:

        def render(trial, template=model.in_use):
            return sandbox.render(template, model, trial)

        return list(Health(model.in_use, model, render, cache(partial(first_form, render))).notes())
