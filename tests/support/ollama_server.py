"""A real Ollama on loopback, which says what prompt a Go template gives. Its one model has tiny, blank weights."""

import contextlib
import hashlib
import json

import gguf
import numpy

from builders import byte_tokenizer, write
from needs import program
from processes import free_port, http, running

_WIDTH = 32
# Ollama drops the messages that do not fit.
_CONTEXT = 32768


def _weights(path):
    vocabulary = byte_tokenizer().get_vocab()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(_CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges(["l l"])
    writer.add_bos_token_id(vocabulary["<|endoftext|>"])
    writer.add_eos_token_id(vocabulary["<|im_end|>"])
    shapes = {"token_embd": (len(vocabulary), _WIDTH)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (_WIDTH, _WIDTH)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", numpy.zeros(shape, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


class Ollama:
    def __init__(self, url, store, weights):
        self.url, self._store = url, store
        self._weights = self._blob("model", weights)

    def _blob(self, kind, data):
        digest = hashlib.sha256(data).hexdigest()
        write(self._store / "blobs" / f"sha256-{digest}", data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    def install(self, template, **layers):
        """Makes this the template of `ollama:tiny`. Ollama reads the manifest again for each request."""
        layers |= {"template": template, "params": json.dumps({"num_ctx": _CONTEXT, "num_thread": 1})}
        manifest = {
            "schemaVersion": 2,
            "config": self._blob("config", b'{"model_format": "gguf"}'),
            "layers": [self._weights, *(self._blob(kind, text.encode()) for kind, text in layers.items())],
        }
        write(self._store / "manifests/registry.ollama.ai/library/tiny/latest", manifest)

    def ask(self, request):
        """The status and the reply, for a request in Ollama's own format."""
        route = "/api/chat" if "messages" in request else "/api/generate"
        return http(self.url + route, {**request, "model": "tiny", "stream": False, "_debug_render_only": True})[:2]

    def prompt(self, request):
        """None if Ollama cannot parse the template, or the template fails on this request."""
        status, reply = self.ask(request)
        return reply["_debug_info"].get("rendered_template", "") if status == 200 else None


@contextlib.contextmanager
def serving(folder):
    port, store = free_port(), folder / "store"
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(store), "OLLAMA_NO_CLOUD": "1"}
    with running([program("ollama"), "serve"], port, "/api/version", HOME=str(folder), **settings) as server:
        yield Ollama(server.url, store, _weights(folder / "tiny.gguf"))
