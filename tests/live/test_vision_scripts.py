"""SmolVLM's usual scripts, with one line added: `processor = chatproof.wrap(processor)`."""

from needs import trainers

trainers()

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, pipeline

import chatproof
from conversations import user
from processor_classes import media, text

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TYPED = "Is <image> a tag?<end_of_utterance>"


@pytest.fixture(scope="module")
def processors(online):
    stock = AutoProcessor.from_pretrained(SMOLVLM, size={"longest_edge": 512})
    return stock, chatproof.wrap(stock, fast=False)


def two_steps(processor, words):
    prompt = processor.apply_chat_template([user([{"type": "image"}, text(words)])], add_generation_prompt=True)
    return processor(text=prompt, images=[media("image")["image"]], return_tensors="pt")


def assert_kept_as_text(stock, ids):
    table, clean = stock.tokenizer.added_tokens_decoder, two_steps(stock, "Hi")["input_ids"][0].tolist()
    assert [index for index in ids if index in table] == [index for index in clean if index in table]
    assert TYPED in stock.decode(ids)


def test_the_model_cards_script(processors):
    stock, wrapped = processors
    expected, found = (two_steps(each, "What is this?") for each in processors)
    assert expected.keys() == found.keys() and all(torch.equal(expected[name], found[name]) for name in expected)
    assert_kept_as_text(stock, two_steps(wrapped, TYPED)["input_ids"][0].tolist())


def test_the_pipeline(processors):
    stock, wrapped = processors
    config, rows = AutoConfig.from_pretrained(SMOLVLM), []
    config.text_config.num_hidden_layers = config.vision_config.num_hidden_layers = 1  # Only its input matters.
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows.extend(inputs[0].tolist()))
    chat = [user([media("image"), text(TYPED)])]
    pipeline("image-text-to-text", model=model, processor=wrapped)(text=chat, max_new_tokens=1)
    assert_kept_as_text(stock, rows[0])
