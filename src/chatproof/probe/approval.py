"""Renders neutral conversations until they show nothing new, and records what the template did as a seal."""

import contextlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from chatproof.chat.forms import Json
from chatproof.chat.openai import encode_arguments
from chatproof.model.surface import Surface, Template, digest_of
from chatproof.probe.confine import Fault, Sandbox, own_variables
from chatproof.probe.neutral import Neutral
from chatproof.probe.ollama import as_fill_in, for_ollama, preset_of
from chatproof.probe.search import llama_cpp_dates
from chatproof.probe.spelled import Spelled
from chatproof.probe.trials import Outcome, Trial
from chatproof.probe.witnesses import why_not_rendered
from chatproof.scan.findings import Finding
from chatproof.scan.rules import unsteady_message
from chatproof.scan.scanner import ScannedTemplate
from chatproof.seal import record as r
from chatproof.seal.check import dates_on, outlines
from chatproof.seal.facts import COUNTER, Contents
from chatproof.seal.layout import Layout
from chatproof.seal.outline import Outline
from chatproof.seal.record import Fact, Seal
from chatproof.seal.served import ServedOutline
from chatproof.seal.vocabulary import USER, VARIABLE
from chatproof.seal.wording import account
from chatproof.support.errors import InputError
from chatproof.template.go.lowering import Lowered
from chatproof.template.go.values import Failure, Unsupported

# Long past, so that no template spells this date, and what a later date switches on is never approved.
_CLOCK = datetime(1987, 11, 23, 17, 42, 58)
# Sampling stops after this many conversations with nothing new, or half as many as it took to get there if more.
_QUIET_RUN, _MOST_SAMPLES, _MOST_SECONDS = 200, 1200, 60
_MOST_FACTS, _MOST_CHARACTERS = 20_000, 8_000_000
_DIGITS = re.compile(r"(\d+)")
_PROTECTED = re.compile(r"(?:opening|later) (?:system|developer) text|user text")


@dataclass(frozen=True)
class Approval:
    seal: Seal = field(default_factory=Seal)
    samples: int = 0
    #: The kinds of field that never reached the prompt.
    dropped: tuple[str, ...] = ()
    #: What the template did to a system or user message on only some samples. The seal leaves it out.
    findings: tuple[Finding, ...] = ()
    #: Why the seal approves nothing.
    not_rendered: str | None = None


_APPROVALS: dict[str, Approval] = {}


def approval_of(
    scanned: ScannedTemplate, sandbox: Sandbox, sees: tuple[str, ...] = (), cases: Sequence[Mapping[str, Any]] = ()
) -> Approval:
    """`cases` are requests whose shapes the caller wants approved, whatever the template does with them."""
    if reason := why_not_rendered(scanned):
        return Approval(not_rendered=reason)
    # A fleet's quantisations share their templates, and sampling is most of the time that a lock takes.
    template, model = scanned.template, scanned.model
    key = digest_of(
        [template.language, template.text, dict(own_variables(model)), preset_of(template, model), sees, cases]
    )
    if not (approval := _APPROVALS.get(key)) or approval.not_rendered:
        approval = _APPROVALS[key] = _sampled(template, model, sandbox, sees, cases)
    return approval


def _sampled(
    template: Template, model: Surface, sandbox: Sandbox, sees: tuple[str, ...], cases: Sequence[Mapping[str, Any]]
) -> Approval:
    try:
        sampler = _Sampler(template, model, sandbox, sees, cases)
        samples, asked = sampler.saturated(), sampler.of_cases()
    except (Fault, InputError) as error:
        return Approval(not_rendered=error.finding.message if isinstance(error, Fault) else str(error))
    if not samples and not asked:
        return Approval(not_rendered="it fails on every sample, or alters the text of each")
    general = _with_counters([*samples, *asked], sampler.with_dates)
    observed = [contents.facts(general) for contents in samples]
    wanted = set().union(*(contents.facts(general) for contents in asked))
    printed = {kind for contents in (*samples, *asked) for kind in contents.printed}
    withheld = _unsteady(observed, printed) - wanted
    facts = wanted.union(*(each for each in observed if withheld.isdisjoint(each)))
    facts = {fact for fact in facts if not _is_unused_variable(fact, printed)}
    dropped = {terms[0] for kind, *terms in facts if kind == r.APPEARS and terms[0] not in printed}
    # What holds for a text is not said again of its parts.
    said = sorted({account((kind, field.partition(" in a ")[0], term)) for kind, field, term in withheld})
    findings = map(unsteady_message.finding_for, said)
    seal = replace(sampler.seal, facts=tuple(sorted(facts)))
    return Approval(seal, len(samples), tuple(sorted(dropped)), tuple(findings))


class _Sample(NamedTuple):
    outline: Outline
    trial: Trial


class _Sampler:
    def __init__(
        self,
        template: Template,
        model: Surface,
        sandbox: Sandbox,
        sees: tuple[str, ...],
        cases: Sequence[Mapping[str, Any]],
    ) -> None:
        self._template, self._model, self._sandbox = template, model, sandbox
        self._spelled = spelled = Spelled(template)
        self._convention = Lowered(template.text).convention if template.language == "go" else None
        self._cases = [dict(case) if self._convention else encode_arguments(case) for case in cases]
        sight = spelled.sight(sees)
        values = (value for case in self._cases for value in case.values() if type(value) in (int, str))
        short = (value for value in values if len(str(value)) < 40 and not self._convention)
        sight = sight._replace(values=tuple(dict.fromkeys((*sight.values, *short))))
        own = {} if self._convention else own_variables(model)
        self.seal = Seal(
            (), sight, spelled.dates, {name: own[name] for name in ("bos_token", "eos_token") if name in own}
        )
        dates = {text: name for name, text in reversed(dates_on(_CLOCK, spelled.dates).items()) if len(text) > 2}
        pattern = re.compile("|".join(map(re.escape, sorted(dates, key=len, reverse=True))) or "(?!)")
        self.with_dates = cache(lambda thing: pattern.sub(lambda match: dates[match[0]], thing))
        self._deadline = sandbox.seconds + _MOST_SECONDS

    def saturated(self) -> list[Contents]:
        known, kept, without_digits = set[Fact](), [], cache(lambda thing: _DIGITS.sub("", thing))
        done = last_new = 0
        while seeds := range(done, min(last_new + max(_QUIET_RUN, last_new // 2), _MOST_SAMPLES)):
            done, samples = seeds.stop, [self._sample(self._neutral(seed), seed) for seed in seeds]
            with self._rendering(samples) as results:
                for seed, sample, result in zip(seeds, samples, results, strict=True):
                    if not (contents := self._contents(sample, result)) or contents.excess():
                        continue
                    kept.append(contents)
                    if new := {f for f in contents.facts(without_digits) - known if not _is_unused_variable(f, set())}:
                        known, last_new = known | new, seed
                        _refuse_too_many(known, sample.trial)
        return kept

    def of_cases(self) -> list[Contents]:
        samples = [self._sample(case, None) for case in self._cases]
        with self._rendering(samples) as results:
            return list(filter(None, map(self._contents, samples, results)))

    def _neutral(self, seed: int) -> Json:
        spelled, attaches_results = self._spelled, "tool_responses" in self._template.text
        return Neutral(seed, self.seal.sight.strings, spelled.roles, spelled.settings, attaches_results).request()

    def _rendering(self, samples: list[_Sample]) -> contextlib.AbstractContextManager[Iterator[Outcome | Fault]]:
        return self._sandbox.rendering(self._template, self._model, [sample.trial for sample in samples])

    def _sample(self, request: Json, seed: int | None) -> _Sample:
        chance = random.Random(seed).random() if seed is not None else 1
        request = {name: value for name, value in request.items() if name != "continue_final_message"}
        # A server passes messages as they are, and llama.cpp adds variables of its own.
        is_served = chance > 0.7 and seed is not None and not self._convention
        kind = ServedOutline if is_served or self._convention else Outline
        if self._convention:
            is_fill_in = self._convention.takes_suffix and chance < 0.05
            with contextlib.suppress(Failure, Unsupported):
                trial = as_fill_in(Trial(request)) if is_fill_in else for_ollama(self._convention, Trial(request))
                request = dict(trial.request)
        outline = next(outlines(partial(kind, request), self.seal.sight))
        given = {**llama_cpp_dates(_CLOCK), "enable_thinking": True} if is_served else {}
        trial = Trial(given | outline.request, _CLOCK.isoformat(), seed or 0, raw=is_served and chance > 0.8)
        return _Sample(outline, trial)

    def _contents(self, sample: _Sample, result: Outcome | Fault) -> Contents | None:
        """None if the template refuses the request, or alters its stand-ins."""
        if self._sandbox.seconds > self._deadline:
            raise Fault(f"the samples took more than {_MOST_SECONDS} s", sample.trial)
        if isinstance(result, Fault):
            # A number's stand-in is large, and a template may repeat something as often as a variable says.
            if not result.is_quick and int not in map(type, sample.trial.request.values()):
                raise result
            return None  # Some published templates recurse for ever on a schema that has no type.
        if result.prompt is None or (layout := Layout(sample.outline, result.prompt)).has_altered_stand_ins:
            return None
        return Contents(sample.outline, layout, [self.seal.tokens.get("bos_token", "")])


def _refuse_too_many(facts: set[Fact], trial: Trial) -> None:
    if len(facts) > _MOST_FACTS or sum(len(term) for fact in facts for term in fact) > _MOST_CHARACTERS:
        raise Fault("gave more different passages than anyone could read", trial)


def _with_counters(samples: list[Contents], with_dates: Callable[[str], str]) -> Callable[[str], str]:
    """Where passages differ only in small numbers, those numbers count something."""
    variants: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for thing in {thing for contents in samples for thing, _ in contents.things}:
        pieces = _DIGITS.split(with_dates(thing))
        variants[tuple(pieces[::2])].add(tuple(pieces[1::2]))

    @cache
    def general(thing: str) -> str:
        pieces = _DIGITS.split(with_dates(thing))
        for place, numbers in enumerate(zip(*variants[tuple(pieces[::2])], strict=True)):
            are_small = all(len(number) < 3 for number in numbers) and min(map(int, numbers)) < 3
            if len(set(numbers)) > 1 and are_small and pieces[2 * place] != ".":
                pieces[2 * place + 1] = COUNTER
        return "".join(pieces)

    return general


def _is_unused_variable(fact: Fact, printed: set[str]) -> bool:
    return fact[0] == r.APPEARS and fact[1].startswith(VARIABLE) and fact[1] not in printed


def _unsteady(observed: list[set[Fact]], printed: set[str]) -> set[Fact]:
    """The facts by which a system or user message is only sometimes dropped, or stands in another role's turn."""
    counts = Counter(fact for facts in observed for fact in facts)
    lost = (fact for fact in counts if fact[0] == r.APPEARS and fact[2] == "0")
    return {*(fact for fact in lost if _PROTECTED.match(fact[1]) and fact[1] in printed), *_stray_roles(counts)}


def _stray_roles(counts: Counter[Fact]) -> Iterator[Fact]:
    for kind in {fact[1] for fact in counts if fact[0] == r.UNDER}:
        own = "user" if kind == USER else "system"
        found = sorted(fact for fact in counts if fact[:2] == (r.UNDER, kind))
        usual = max(found, key=lambda fact: (fact[2] == own, counts[fact]))
        yield from (fact for fact in found if fact != usual)
