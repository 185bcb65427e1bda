"""Renders a sample in the form that a template expects, as servers do for their clients."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from chatproof.chat.forms import with_text_arguments
from chatproof.probe.authorship import Render, Stretch
from chatproof.probe.samples import ALL_SAMPLES, FIELDS, with_variables
from chatproof.probe.trials import Outcome, Trial


class Sample(NamedTuple):
    name: str
    trial: Trial
    outcome: Outcome
    #: Empty if the template refused the request.
    stretches: tuple[Stretch, ...] = ()

    @property
    def prompt(self) -> str:
        return self.outcome.prompt or ""

    @property
    def lost(self) -> list[str]:
        """The request's fields that are not in the prompt."""
        sent, prompt = str(self.trial.request), self.prompt.lower()
        return [field for text, field in FIELDS.items() if text in sent and text.lower() not in prompt]


def first_form(render: Render, name: str) -> Sample:
    """In the first of its usual forms that loses the least."""
    tried = []
    for form in _forms(ALL_SAMPLES[name]):
        tried.append(Sample(name, form, render(form)))
        if not tried[-1].lost:
            break
    return min(tried, key=lambda sample: (sample.outcome.prompt is None, len(sample.lost)))


def _forms(trial: Trial) -> Iterator[Trial]:
    messages = trial.request["messages"]

    def in_parts(content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    yield trial
    yield with_variables(trial, messages=list(map(with_text_arguments, messages)))
    yield with_variables(trial, messages=[{**each, "content": in_parts(each["content"])} for each in messages])
    yield with_variables(trial, tools=trial.request.get("tools", []), documents=trial.request.get("documents", []))
