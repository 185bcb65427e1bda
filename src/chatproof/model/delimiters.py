"""Which of a template's delimiters are control tokens, judged from its text."""

import re
from collections.abc import Collection

from chatproof.model.surface import Surface
from chatproof.support.errors import some_of

_FROM_ROLE = re.compile(r"""<\|(?:['"] ?[+~]|\{\{-?) ?\(?(?:\w+(?:\.|\[['"]))?role""")
_DELIMITER = re.compile(
    r"\[/?INST\]|<</?SYS>>|<start_of_turn>|### (?:Instruction|Response|Human|User|Assistant)\b"
    r"|(?:<[|｜]|\[\|)(?i:user|assistant|system|human|im_start|start_header_id)(?:[|｜]>|\|\])"
    r"|\b(?:USER|ASSISTANT|User|Assistant|Human):"
)


def plain_delimiters(template: str, markers: Collection[str]) -> str | None:
    """Says which well-known delimiters the template writes that are not control tokens."""
    spelled = dict.fromkeys(_DELIMITER.findall(template))
    if _FROM_ROLE.search(template):
        spelled["<|user|>"] = None
    plain = [text for text in spelled if not any(text in marker for marker in markers)]
    # A model with real turn markers may still quote "User:" in an example.
    if not plain or (len(plain) < len(spelled) and all(text[0].isalpha() or text[0] == "#" for text in plain)):
        return None
    return f"the turn delimiters {some_of(plain)} are plain text, so a request can imitate them exactly"


def written_markers(model: Surface, markers: Collection[str]) -> set[str]:
    """The markers that a model's templates spell, print from a variable, or build from a role."""
    text = "\n".join(template.text for template in model.templates)
    spelled = {marker for marker in markers if marker in text}
    from_variables = {value for name, value in model.variables.items() if name in text}
    from_roles = {f"<|{role}|>" for role in ("system", "user", "assistant")} if _FROM_ROLE.search(text) else set()
    return (spelled | from_variables | from_roles).intersection(markers)
