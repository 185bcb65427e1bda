"""Notices a template whose turns are delimited by plain text."""

import re
from collections.abc import Collection

from chatproof.errors import some_of

_DELIMITER = re.compile(
    r"\[/?INST\]|<</?SYS>>|<start_of_turn>|### (?:Instruction|Response|Human|User|Assistant)\b"
    r"|(?:<[|｜]|\[\|)(?i:user|assistant|system|human|im_start|start_header_id)(?:[|｜]>|\|\])"
    r"|\b(?:USER|ASSISTANT|User|Assistant|Human):"
)


def plain_delimiters(template: str, markers: Collection[str]) -> str | None:
    """Says which well-known delimiters the template writes that are not control tokens."""
    spelled = dict.fromkeys(_DELIMITER.findall(template))
    if re.search(r"""<\|['"] ?[+~] ?\(?\w+(?:\.|\[['"])role""", template):
        spelled["<|user|>"] = None
    plain = [text for text in spelled if not any(text in marker for marker in markers)]
    # A model with real turn markers may still quote "User:" in an example.
    if not plain or (len(plain) < len(spelled) and all(text[0].isalpha() or text[0] == "#" for text in plain)):
        return None
    return f"the turn delimiters {some_of(plain)} are plain text, so a request can imitate them exactly"
