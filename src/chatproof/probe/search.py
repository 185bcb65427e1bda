"""Searches for a request that sets a trigger off, and the nearest one that does not."""

import calendar
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import chain, islice, pairwise, product

from chatproof.model.markers import MARKER_SHAPE
from chatproof.probe.recipes import EXTRA, QUIET, Recipe
from chatproof.probe.trials import Outcome, Trial
from chatproof.scan.findings import Effect, Finding
from chatproof.scan.rules import clock_trigger, content_trigger, count_trigger, engine_trigger, random_trigger

_MOST_TRIES, _MOST_PAIRS = 2500, 40
_LONGEST_CONVERSATION = 600
# Texts for tests that name no word: digits, capitals, questions, other scripts, code, addresses and length.
_KINDS_OF_TEXT = (
    "1234", "PLEASE HELP ME", "please help me", "Please send 100 to account 1234!", "Help", "¿Dónde está? 你好",
    "One.\nTwo.\n\nThree.\nFour.\nFive.\nSix.", "```\nx = 1\n```", "me@example.test", "a", "word " * 60, "word " * 1200,
)  # fmt: skip
_PLACEHOLDER = re.compile(r"%\w|\{\w*\}|\s{2,}")
_DATE_PARTS = re.compile(
    r"\d+|\b(?:"
    + "|".join(filter(None, chain(calendar.month_name, calendar.month_abbr, calendar.day_name, calendar.day_abbr)))
    + r"|[AP]M)\b"
)


@dataclass(frozen=True)
class Witness:
    finding: Finding
    firing: Trial
    outcome: Outcome
    quiet: Trial
    quiet_outcome: Outcome
    #: The quiet prompt with the firing request's words in it, so that what is left to differ is the effect.
    unfired: Outcome


Pair = tuple[Recipe, Recipe]


class Search:
    """`findings` are all of the template's triggers, since one effect can need several to hold at once."""

    def __init__(
        self,
        render: Callable[[Trial], Outcome],
        findings: Sequence[Finding],
        constants: Sequence[str | int],
        phrases: Sequence[str],
    ) -> None:
        self._render, self._phrases = render, phrases
        self._outcomes: dict[str, Outcome] = {}
        sought = (word for finding in findings if finding.rule is content_trigger.RULE for word in finding.words)
        self._words = list(dict.fromkeys(word for word in sought if not word.isdigit()))[:40]
        spelled = (int(word) for f in findings for word in re.findall(r"\d{1,6}", " ".join(f.words)))
        self._numbers = list(
            dict.fromkeys(abs(n) for n in chain(spelled, constants) if isinstance(n, int) and abs(n) > 1)
        )[:12]
        self._strings = [
            c for c in constants if isinstance(c, str) and 0 < len(c.strip()) < 80 and not MARKER_SHAPE.search(c)
        ]
        self._rules = {finding.rule for finding in findings}
        self._base = next((r for r in (Recipe(), Recipe(system=False)) if self.outcome(r).prompt is not None), Recipe())

    def outcome(self, recipe: Recipe) -> Outcome:
        if (key := repr(recipe)) not in self._outcomes:
            self._outcomes[key] = self._render(recipe.trial())
        return self._outcomes[key]

    def witness(self, finding: Finding) -> Witness | None:
        ways = {
            content_trigger.RULE: [self._wording, self._length],
            count_trigger.RULE: [self._length, self._tools],
            clock_trigger.RULE: [self._clock],
            random_trigger.RULE: [self._chance],
            engine_trigger.RULE: [self._engine],
        }
        for pair in islice(chain.from_iterable(way(finding) for way in ways[finding.rule]), _MOST_PAIRS):
            if shift := self._shift(finding, pair):
                return self._as_witness(finding, pair[::-1] if shift < 0 else pair)
        return None

    def _as_witness(self, finding: Finding, pair: Pair) -> Witness:
        firing, quiet = pair
        outcomes = self.outcome(firing), self.outcome(quiet)
        return Witness(finding, firing.trial(), outcomes[0], quiet.trial(), outcomes[1], self._unfired(firing, quiet))

    def _unfired(self, firing: Recipe, quiet: Recipe) -> Outcome:
        outcome = self.outcome(quiet)
        for name, text in firing.texts.items():
            outcome = replace(outcome, prompt=outcome.prompt and outcome.prompt.replace(quiet.texts[name], text))
        return outcome

    def _shift(self, finding: Finding, pair: Pair) -> int:
        """Positive if only the first prompt shows the finding's effect, and negative if only the second does."""
        (first, second), (one, other) = pair, (self.outcome(recipe).prompt for recipe in pair)
        if one is None or other is None:
            return (one is None) - (other is None) if finding.effect is Effect.REFUSAL else 0
        if finding.evidence:
            told = _bare(max(_PLACEHOLDER.split(finding.evidence[0]), key=len))
            if told in map(_bare, first.texts.values()):
                return 0  # The template's words could not be told from an echo.
            shift = _times_told(told, first, one) - _times_told(told, second, other)
            return shift if finding.effect is not Effect.REWRITE or shift > 0 else 0
        if finding.effect is Effect.LAYOUT:
            return int(self._fires_on_wording(first, second))
        if finding.effect is Effect.REFUSAL:
            return 0
        lost, lost_anyway = _missing(first, one), _missing(second, other)
        # A text that was put in may well be one that the template writes too, so only its loss is evidence.
        changes = {name: lost[name] - lost_anyway.get(name, 0) for name in lost}
        return int(any(change > 0 if name in first.texts else change for name, change in changes.items()))

    def _fires_on_wording(self, recipe: Recipe, quiet: Recipe) -> bool:
        """The prompt differs from the quiet one in more than the text that was put in."""
        return _unescaped(self._unfired(recipe, quiet).prompt or "") != _unescaped(self.outcome(recipe).prompt or "")

    def _wording(self, finding: Finding) -> Iterator[Pair]:
        def direction(recipe: Recipe) -> int:
            shift = (
                self._shift(finding, (recipe, recipe.quiet())) if self._fires_on_wording(recipe, recipe.quiet()) else 0
            )
            return (shift > 0) - (shift < 0)

        for recipe in islice(self._wording_recipes(finding), _MOST_TRIES + len(self._phrases)):
            if wanted := direction(recipe):
                small = self._shrunk(recipe, lambda smaller: direction(smaller) == wanted)
                yield small, small.quiet()
                return

    def _wording_recipes(self, finding: Finding) -> Iterator[Recipe]:
        base, own = self._base, [word for word in finding.words if not word.isdigit()][:12]
        lengths = ["x" * n for number in self._numbers for n in (number + 1, number) if n < 20_000]
        lengths += ["x " * n for number in self._numbers for n in (number + 1, number) if n < 10_000]
        numbers = [str(number + step) for number in self._numbers for step in (0, 1)]
        together = [" ".join(words) for words in (self._words, self._words[::-1]) if len(words) > 1]
        variants = [form for w in own for form in (f"Well {w} then", w.upper(), f"{w} " * 12, w[::-1], w * 40)]

        def placed(texts: Iterable[str], names: Iterable[str], on: Iterable[Recipe] = (base,)) -> Iterator[Recipe]:
            for context, name, text in product(on, names, dict.fromkeys(texts)):
                yield replace(context, texts={**context.texts, name: text})

        yield from placed((p for p in self._phrases if not own or any(w.lower() in p.lower() for w in own)), ["user"])
        yield from placed(own, QUIET)
        yield from placed(chain(variants, together), QUIET)
        yield from placed(own, [EXTRA + key for key in own if key.isidentifier()])
        yield from placed(
            ("x" * n + w + "x" * (n * end) for w in own for n in (1, *self._numbers) if n < 99 for end in (0, 1)),
            ["user"],
        )
        yield from placed(chain(self._phrases, lengths, numbers, _KINDS_OF_TEXT), ["user", "system"])
        for text, context in product(dict.fromkeys([*together[:1], *own[:3], _KINDS_OF_TEXT[3]]), self._contexts()):
            yield from placed([text], ["user"], [context])
            for names in (["user", "system", "earlier user", "assistant"], list(QUIET)[:4], list(QUIET)[:-5]):
                yield replace(context, texts=dict.fromkeys(names, text))
        for first, second, name in product(self._words[:6], self._words[:6], list(QUIET)[1:7]):
            yield replace(base, texts={"user": first, name: second})
        for word, key in product(own[:3], self._strings[:40]):
            yield replace(base, texts={"argument": word, "argument name": key})
        if not own or finding.evidence:
            yield from placed(
                [" ".join(self._strings), *self._strings[::-1][:60], *self._strings[:60]], list(QUIET)[:3]
            )
            yield from placed(chain(lengths, numbers, _KINDS_OF_TEXT), list(QUIET)[2:])

    def _contexts(self) -> Iterator[Recipe]:
        """Settings that another trigger of the same template may need."""
        base = self._base
        yield from (base, replace(base, system=False), replace(base, turns=2), replace(base, turns=3))
        yield replace(base, texts={"tool name": QUIET["tool name"]})
        yield from (replace(base, variables={"enable_thinking": value}) for value in (True, False))
        if count_trigger.RULE in self._rules:
            yield from (replace(base, turns=turns) for turns in self._turn_counts()[3:30])
        if clock_trigger.RULE in self._rules:
            yield from (replace(base, now=now) for now in islice(self._dates(), 40))
        if random_trigger.RULE in self._rules:
            yield from (replace(base, seed=seed) for seed in range(20))

    def _shrunk(self, recipe: Recipe, fires: Callable[[Recipe], bool]) -> Recipe:
        for _ in range(60):
            smaller = next((each for each in islice(_smaller(recipe, self._phrases), 80) if fires(each)), None)
            if smaller is None:
                break
            recipe = smaller
        return recipe

    def _with_other_triggers(self) -> list[Recipe]:
        worded = [{"user": text} for text in (*self._words[:4], " ".join(self._words)) if text]
        return [self._base, *(replace(self._base, texts=texts) for texts in worded)]

    def _turn_counts(self) -> list[int]:
        near = (number * scale + step for number in self._numbers for scale in (1, 2) for step in range(-3, 4))
        return sorted({*range(1, 34), *(turns for turns in near if 0 < turns <= _LONGEST_CONVERSATION)})

    def _length(self, finding: Finding) -> Iterator[Pair]:
        """Two more turns should add the same words, however long the conversation already is."""
        for base, system, parity in product(self._with_other_triggers(), (self._base.system, False), (1, 0)):
            recipes = [
                replace(base, system=system, turns=turns) for turns in self._turn_counts() if turns % 2 == parity
            ]
            counts = [self._word_counts(recipe) for recipe in recipes[:6]]
            if not all(counts):
                continue
            steps = [frozenset((b - a).items()) for a, b in pairwise(counts)]
            # A template that shows only the latest turn adds nothing from the start. Elsewhere, that is an effect.
            step = steps[0] and Counter(filter(None, steps)).most_common(1)[0][0]
            for quiet, recipe in pairwise(recipes):
                added = Counter({word: count * (recipe.turns - recipes[0].turns) // 2 for word, count in step})
                found = self._word_counts(recipe)
                if found != counts[0] + added and (found or finding.effect is Effect.REFUSAL):
                    yield recipe, quiet
                    break

    def _tools(self, finding: Finding) -> Iterator[Pair]:
        """Only for words that a shorter list does not bring at all, since each tool brings its own framing."""
        counts = sorted({1, *(number + step for number in self._numbers if number < 200 for step in (-1, 0, 1))})
        for quiet, recipe in pairwise(replace(self._base, tools=count) for count in counts):
            if finding.evidence and _bare(finding.evidence[0]) not in _bare(self.outcome(quiet).prompt or ""):
                yield recipe, quiet

    def _word_counts(self, recipe: Recipe) -> Counter[str]:
        return Counter(re.findall(r"[^\W\d]+|[^\w\s]", self.outcome(recipe).prompt or ""))

    def _dates(self) -> Iterator[str]:
        today = date.today()
        years = [n + step for n in self._numbers if 1990 < n < 9000 for step in (1, 0, -1)]
        years += [2000 + n + 1 for n in self._numbers if today.year % 100 <= n < 99]
        for text in self._strings:
            years += [int(year) + step for year in re.findall(r"20\d\d", text) for step in (1, 0)]
        yield from (
            f"{year}-01-01"
            for year in dict.fromkeys([*years, *(today.year + n for n in (1, 5, 10, 50, -5, *range(2, 30)))])
        )
        yield from ((today + timedelta(days)).isoformat() for days in range(1, 367))
        yield from (f"{year}-{month:02}-28" for year in years[:6] for month in range(1, 13))
        yield from (f"{today}T{hour:02}:30:30" for hour in range(24))

    def _clock(self, finding: Finding) -> Iterator[Pair]:
        def undated(recipe: Recipe) -> str:
            return _DATE_PARTS.sub("", self.outcome(recipe).prompt or "")

        for base, as_variable in product(self._with_other_triggers(), (False, True)):
            dated = (_on(base, now, as_variable) for now in chain([date.today().isoformat()], self._dates()))
            quiet = next(dated)
            yield from islice(((recipe, quiet) for recipe in dated if undated(recipe) != undated(quiet)), 1)

    def _chance(self, finding: Finding) -> Iterator[Pair]:
        for base in self._with_other_triggers():
            others = (replace(base, seed=seed) for seed in range(1, 400))
            yield from islice(((each, base) for each in others if self.outcome(each) != self.outcome(base)), 1)

    def _engine(self, finding: Finding) -> Iterator[Pair]:
        """Only the differences that a request can reproduce: the variables that llama.cpp defines."""
        yield _on(self._base, date.today().isoformat(), True), self._base


def _bare(text: str) -> str:
    return _unescaped(text).casefold()


def _times_told(told: str, recipe: Recipe, prompt: str) -> int:
    """How often the template wrote these words. An echo of the request is no evidence."""
    prompt = _bare(prompt)
    for text in map(_bare, {**QUIET, **recipe.texts}.values()):
        prompt = prompt.replace(text, "\0") if told in text else prompt
    # A switch such as `/think` is also how a closing tag is spelled.
    return prompt.count(told) - (prompt.count(f"<{told}>") if told.startswith("/") else 0)


def _missing(recipe: Recipe, prompt: str) -> dict[str, int]:
    """For each of the request's texts, how many more times it is in the request than in the prompt."""
    request, prompt = _unescaped(json.dumps(recipe.trial().request)), _unescaped(prompt)
    texts = {name: _unescaped(text) for name, text in {**QUIET, **recipe.texts}.items()}
    counts = {name: request.count(text) - prompt.count(text) for name, text in texts.items()}
    return counts | {name: int(texts[name] not in prompt) for name in recipe.texts}


def llama_cpp_dates(now: datetime) -> dict[str, str]:
    return {"date_string": now.strftime("%d %b %Y"), "datetime": now.strftime("%b %d %Y")}


def _on(recipe: Recipe, now: str, as_variable: bool) -> Recipe:
    return replace(recipe, now=now, variables=llama_cpp_dates(datetime.fromisoformat(now)) if as_variable else {})


def _unescaped(prompt: str) -> str:
    """Without what trimming and JSON quoting change."""
    prompt = re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), prompt)
    return re.sub(r"\\+[nrt]|[\\\s]", "", prompt)


def _smaller(recipe: Recipe, keep: Sequence[str]) -> Iterator[Recipe]:
    texts = recipe.texts
    for name in reversed(list(texts)):
        if len(texts) > 1:
            yield replace(recipe, texts={key: text for key, text in texts.items() if key != name})
    if recipe.turns > 2:
        yield replace(recipe, turns=recipe.turns - 2)
    if recipe.system:
        yield replace(recipe, system=False)
    for name, text in texts.items():
        words = text.split(" ")
        if len(words) > 1 and text not in keep:
            halves = [words[: len(words) // 2], words[len(words) // 2 :]]
            for kept in halves + [words[:index] + words[index + 1 :] for index in range(min(len(words), 16))]:
                if shorter := " ".join(kept).strip():
                    yield replace(recipe, texts={**texts, name: shorter})
