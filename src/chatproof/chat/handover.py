"""What Transformers does to a message before the template sees it."""

from typing import Any, NamedTuple

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class Handover(NamedTuple):
    """Transformers 5.27 makes both of these changes to a message. Version 5.20 makes neither."""

    drops_none: bool = True
    aliases_reasoning: bool = True

    @classmethod
    def of(cls, tokenizer: Any) -> "Handover":
        """Asks the tokenizer, since it may come from any version."""
        message = {"role": "assistant", "content": "", "name": None, "reasoning": "."}
        try:
            keys = tokenizer.apply_chat_template([message], chat_template="{{ messages[0]|list }}", tokenize=False)
        except Exception:  # It is not from Transformers, or takes no template.
            return cls()
        return cls("'name'" not in keys, "'reasoning_content'" in keys)

    def apply(self, message: dict[str, Any]) -> dict[str, Any]:
        message = {key: value for key, value in message.items() if value is not None or not self.drops_none}
        for key in REASONING_FIELDS if self.aliases_reasoning else ():
            if message.get(key) is not None:
                return {"thinking": message[key], **message, "reasoning_content": message[key]}
        return message
