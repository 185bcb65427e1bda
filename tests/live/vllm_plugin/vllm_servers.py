"""Model folders that vLLM's front end starts from without weights, and `vllm launch render` on loopback."""

import shutil
import sys
from pathlib import Path

from builders import byte_tokenizer, model_folder, write
from processes import free_port, running

#: No GPU, no usage reports, and no look-up of the Hub or of this machine's address.
ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXT = {
    **SIZES,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
    "max_position_embeddings": 65_536,
    "dtype": "bfloat16",
}
QWEN3 = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", **TEXT}
GPT_OSS = {**QWEN3, "architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "vocab_size": 201_088}
PARSERS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]


def own_model(path, config=QWEN3, **options):
    write(model_folder(path, **options) / "config.json", config)
    return path


def qwen3_model(path, corpus):
    shutil.copytree(corpus / "models/qwen3-0.6b", path, copy_function=shutil.copyfile)
    path.chmod(0o755)
    write(path / "config.json", QWEN3)
    return path


def vision_model(path, template):
    """LLaVA, with an image that takes four tokens."""
    vision = {"model_type": "clip_vision_model", **SIZES, "image_size": 28, "patch_size": 14}
    config = {
        "architectures": ["LlavaForConditionalGeneration"],
        "model_type": "llava",
        "image_token_index": byte_tokenizer().token_to_id("<image>"),
        "vision_feature_layer": -1,
        "text_config": {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **TEXT},
        "vision_config": vision,
    }
    images = {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 28}, "crop_size": 28}
    processor = {"processor_class": "LlavaProcessor", "patch_size": 14, "num_additional_image_tokens": 1}
    write(path / "preprocessor_config.json", images)
    write(path / "processor_config.json", {**processor, "vision_feature_select_strategy": "default"})
    return own_model(path, config, template=template)


def command(model, port, *flags):
    program = Path(sys.executable).with_name("vllm")
    return [
        program,
        "launch",
        "render",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--served-model-name",
        "m",
        *flags,
    ]


def vllm(model, *flags, **environment):
    port = free_port()
    return running(command(model, port, *flags), port, **ENVIRONMENT, **environment)
