"""Builds Transformers' processor classes on a tiny tokenizer, with default settings for their other parts."""

import importlib
import inspect
import re
from pathlib import Path
from unittest.mock import patch

import numpy
import transformers
from PIL import Image

from builders import SPECIAL, byte_tokenizer, transformers_tokenizer

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{% if part.type == 'image' %}@image{% elif part.type == 'video' %}@video{% elif part.type == 'audio' %}@audio"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QUOTED_MARKER = re.compile(r"""["'](<[^\s<>{}"'\\()]{2,40}>|\[[A-Z_]{3,20}\])["']""")
_MAPPINGS = {
    "image_processor": ("image_processing_auto", "IMAGE_PROCESSOR_MAPPING_NAMES"),
    "video_processor": ("video_processing_auto", "VIDEO_PROCESSOR_MAPPING_NAMES"),
    "feature_extractor": ("feature_extraction_auto", "FEATURE_EXTRACTOR_MAPPING_NAMES"),
    "audio_processor": ("feature_extraction_auto", "FEATURE_EXTRACTOR_MAPPING_NAMES"),
}


def media(kind):
    pixels = numpy.random.default_rng(0).integers(0, 255, (4, 64, 64, 3), "uint8")
    sound = numpy.sin(numpy.arange(16_000, dtype="float32"))
    return {"type": kind, kind: {"image": Image.fromarray(pixels[0]), "video": pixels, "audio": sound}[kind]}


def text(words):
    return {"type": "text", "text": words}


def families():
    return sorted(path.parent.name for path in Path(transformers.__file__).parent.glob("models/*/processing_*.py") if path.stem == f"processing_{path.parent.name}" and path.parent.name != "auto")  # fmt: skip


def processor_class(family):
    module = importlib.import_module(f"transformers.models.{family}.processing_{family}")
    own = (value for value in vars(module).values() if inspect.isclass(value) and value.__module__ == module.__name__)
    return next(value for value in own if issubclass(value, transformers.ProcessorMixin))


def spelled_markers(cls):
    """The markers that a class's file spells."""
    return sorted(set(_QUOTED_MARKER.findall(inspect.getsource(inspect.getmodule(cls)))))


def _part(family, attribute):
    """None where it needs a library that is missing, as video does torchvision."""
    module, table = _MAPPINGS.get(attribute, _MAPPINGS["image_processor"])
    names = getattr(importlib.import_module(f"transformers.models.auto.{module}"), table, {}).get(family)
    names = list(reversed(names.values())) if isinstance(names, dict) else [names]
    for name in filter(None, names):
        try:
            return getattr(transformers, name)()
        except Exception:
            continue
    return None


def build(family):
    cls = processor_class(family)
    source = inspect.getsource(inspect.getmodule(cls))
    names = set(re.findall(r"""tokenizer(?:\.|, ")(?!add_|eos_|pad_|convert)(\w+_token)(?:_id)?\b""", source))
    named = {name: f"<|{name}|>" for name in sorted(names)}
    backend = byte_tokenizer([*SPECIAL, *(m for m in spelled_markers(cls) if "placeholder" not in m)], ())
    tokenizer = transformers_tokenizer(None, backend, pad_token="<|endoftext|>", **named)
    parts = {name: tokenizer if "tokenizer" in name else _part(family, name) for name in cls.get_attributes()}
    parameters = inspect.signature(cls.__init__).parameters
    settings = {"patch_size": 14} if getattr(parameters.get("patch_size"), "default", 0) is None else {}
    with patch.object(cls, "check_argument_for_proper_class"):
        processor = cls(**parts, **settings)
    processor.chat_template = TEMPLATE
    for kind in ("image", "video", "audio"):
        placeholder = str(getattr(processor, f"{kind}_token", None) or "")
        processor.chat_template = processor.chat_template.replace(f"@{kind}", placeholder)
    return processor
