"""The five invariants of docs/training-data.md, on random conversations, judged from the ids and labels alone."""

import random
import re

import pytest

from builders import AGENT
from chatproof import ChatproofError, Guard
from chatproof.api.guard import core_of
from chatproof.masks.masker import Masker
from chatproof.model.markers import MARKER_SHAPE
from conversations import assistant, tool, user
from training_rows import Row, guard_for, stretches

pytestmark = pytest.mark.filterwarnings("ignore::chatproof.UnprotectedDelimiters")
WORD = re.compile(r"zq\d+z")
#: What a model that uses one of these markers would list as stopping generation.
STOPS = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|eot|end|return|call|END_OF_TURN_TOKEN|end_of_text|observation|tool_response)\|?>"
    r"|<end_of_turn>|<turn\|>|<｜end▁of▁sentence｜>|</assistant>|<\|content_model_end_sampling\|>"
)


class Sample:
    """A conversation in which every text is a word of its own, so that each can be looked for in the labels."""

    def __init__(self, seed, markers):
        self._random, self._markers = random.Random(seed), markers
        self._reasons = self._chance(0.5)
        self.messages, self.tools, self.unknown = [], None, []
        #: Each word that the assistant wrote and should learn, with its message's path. All others must be masked.
        self.own, self.words = {}, 0
        if self._chance(0.3):
            self.messages.append({"role": "system", "content": self._word()})
        for _ in range(self._random.randint(1, 3)):
            forged = "".join(self._random.choices(markers, k=3)) if self._chance(0.3) else ""
            self.messages.append(user(self._content(self._word() + forged + self._word())))
            while self._chance(0.25):
                self._call()
            self._reply(lambda word: {"content": self._content(self._random.choice(["", "é ", "\n"]) + word())})

    def _chance(self, share):
        return self._random.random() < share

    def _word(self):
        self.words += 1
        return f"zq{self.words}z"

    def _content(self, text):
        return [{"type": "text", "text": text}] if self._chance(0.15) else text

    def _reply(self, fields):
        path, flag = f"messages[{len(self.messages)}]", self._chance(0.2)

        def word():
            text = self._word()
            self.own |= {} if flag else {text: path}
            return text

        message = assistant(**fields(word))
        if self._reasons and self._chance(0.7):
            message["reasoning_content"] = word()
        if flag:
            message |= self._random.choice([{"weight": 0}, {"loss_mask": 0}, {"train": False}])
        if self._chance(0.15):
            message["zq_rating"] = self._random.choice([3, "good", [1, 2]])
            self.unknown.append(f"{path}.zq_rating")
        self.messages.append(message)

    def _call(self):
        self.tools, ids = [tool()], [f"call{len(self.messages):04}{n}" for n in range(self._random.choice([1, 1, 2]))]

        def fields(word):
            functions = [{"name": "weather", "arguments": {"city": word(), "days": 3}} for _ in ids]
            calls = [{"id": i, "type": "function", "function": f} for i, f in zip(ids, functions, strict=True)]
            return {"content": word() if self._chance(0.4) else "", "tool_calls": calls}

        self._reply(fields)
        self.messages += [{"role": "tool", "tool_call_id": i, "name": "weather", "content": self._word()} for i in ids]

    def check(self, trained, reported, lacks_stop, stops):
        """`reported` holds the paths that the result names, and `lacks_stop` those of replies said to have no stop."""
        words = set(WORD.findall(" ".join(trained)))
        assert words <= self.own.keys(), "trained on someone else's text, or on a masked reply"
        for word, path in self.own.items():
            assert word in words or any(field.startswith(path) for field in reported), f"{word} is lost in silence"
        for text in trained:
            paths = {self.own[word] for word in WORD.findall(text)}
            assert not paths or text.rstrip().endswith(stops) or paths & lacks_stop, f"no stop token after {text!r}"
        assert all({path, path.partition(".")[0]} & set(reported) for path in self.unknown), (
            "a key is neither used nor named"
        )


def check_prompts(guard, sample, row):
    """Before each trained reply stands the generation prompt for its history, under a variable that the row names."""
    settings = [field.partition("=") for kind, field in row.remarks if kind == "switched"]
    choices = [{}, *({name: {"True": True, "False": False}.get(value, value)} for name, _, value in settings)]
    forms = Masker(core_of(guard)).shape(sample.tools, {}).forms
    for ids, mask in row.sequences:
        for start in (at for at in range(1, len(ids)) if mask[at] and not mask[at - 1]):
            index = int(re.search(r"\d+", sample.own[WORD.search(guard.decode(ids[start:]))[0]])[0])
            history, tools = forms.messages(sample.messages[:index]), forms.tools(sample.tools)
            prompts = [core_of(guard).render(history, tools, add_generation_prompt=True, **each) for each in choices]
            assert guard.decode(ids[:start]) in [prompt.text for prompt in prompts], f"messages[{index}] is misplaced"


def check(guard, stops, seeds):
    """Returns how many conversations were written, so that leaving all out cannot pass."""
    labelled, markers = 0, sorted(core_of(guard).markers.spellings)
    for seed in seeds:
        sample = Sample(seed, markers)
        given = {"messages": sample.messages, "tools": sample.tools, "zq_column": 1}
        if not (row := Row(guard, given)).error:
            labelled += 1
            sample.check(row.trained, [field for _, field in row.remarks], set(), stops)
            assert ("unused", "zq_column") in row.remarks
            assert set(WORD.findall(" ".join(row.trained))) == sample.own.keys(), "a written row lost a reply's text"
            assert len(sample.own) == sum(len(set(WORD.findall(text))) for text in row.trained), "trained twice"
            check_prompts(guard, sample, row)
            # The second row with an outline is labelled from that outline's layout.
            assert vars(Row(guard, given)) == vars(row)
        try:
            masked = guard.encode_with_mask(sample.messages, sample.tools)
        except ChatproofError:
            continue
        lacks_stop = {note.field for note in masked.notes if note.kind in ("no_stop", "history_end")}
        sample.check(stretches(guard, masked.ids, masked.mask), masked.dropped, lacks_stop, stops)
    return labelled


def test_the_example_template():
    assert check(guard_for(AGENT, eos="<|im_end|>"), ("<|im_end|>",), range(150)) > 130


@pytest.mark.parametrize(("folder", "step", "each", "share"), [("templates", 6, 1, 0.3), ("recent", 1, 2, 0.6)])
def test_published_templates(corpus, folder, step, each, share):
    paths, labelled = sorted((corpus / folder).iterdir())[::step], 0
    for path in paths:
        source = path.read_text()
        stops = {marker for marker in MARKER_SHAPE.findall(source) if STOPS.fullmatch(marker)}
        stops |= {"<|user|>"} if "<|observation|>" in stops else set()
        stops -= {"<|end|>"} if "<|channel|>" in source else set()  # There it also ends the reasoning.
        try:
            labelled += check(
                guard_for(source, sorted(stops)), (*stops, "</s>"), [path.name + str(n) for n in range(each)]
            )
        except AssertionError as error:
            raise AssertionError(f"{path.name}: {error}") from error
    assert labelled > share * each * len(paths)


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("cohere2", ("<|END_OF_TURN_TOKEN|>",)),
        ("gemma4", ("<turn|>", "<|tool_response>")),
        ("glm-4.7", ("<|user|>", "<|observation|>")),
        ("r1-distill", ("<｜end▁of▁sentence｜>",)),
    ],
)
def test_stand_in_models(corpus, name, stops):
    assert check(Guard.from_pretrained(corpus / "standins" / name), stops, range(40)) > 8
