import pytest

from chatproof.model.markers import Markers, closes

PAIRS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|think|>": "<|/think|>",
}


@pytest.mark.parametrize(("opener", "closer"), [*PAIRS.items(), ("<|im_start|>", "<|eot_id|>"), ("<bos>", "<eos>")])
def test_which_marker_closes(opener, closer):
    assert closes(closer) and not closes(opener)


def test_each_opener_finds_its_own_closer():
    assert Markers([*PAIRS, *PAIRS.values(), "<reasoning>"]).reasoning_pairs == PAIRS
