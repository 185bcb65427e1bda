"""The APIs that the gateway guards. A request stays in its own dialect, and goes to the server's own route."""

from chatproof.gateway.dialects.base import Dialect
from chatproof.gateway.dialects.chat import Chat
from chatproof.gateway.dialects.embeddings import Embeddings, OllamaEmbeddings
from chatproof.gateway.dialects.messages import Messages
from chatproof.gateway.dialects.ollama import OllamaChat, OllamaGenerate
from chatproof.gateway.dialects.responses import Responses

CHAT = "/v1/chat/completions"
#: The dialect of each route that is guarded.
DIALECTS: dict[str, Dialect] = {
    CHAT: Chat(),
    "/v1/responses": Responses(),
    # llama-server also answers a client whose base URL leaves out /v1.
    "/chat/completions": Chat(),
    "/responses": Responses(),
    "/v1/responses/input_tokens": Responses(),
    "/v1/messages": Messages(),
    "/v1/messages/count_tokens": Messages(),
    "/api/chat": OllamaChat(),
    "/api/generate": OllamaGenerate(),
    "/v1/embeddings": Embeddings(),
    "/api/embed": OllamaEmbeddings(),
    "/api/embeddings": OllamaEmbeddings(),
}


def dialect_of(path: str, is_anthropic_client: bool) -> Dialect:
    """On a route that is not guarded, this decides only the shape of errors."""
    if path in DIALECTS:
        return DIALECTS[path]
    if path.startswith("/api/"):
        return DIALECTS["/api/chat"]
    if is_anthropic_client or path.startswith("/v1/messages"):
        return DIALECTS["/v1/messages"]
    return DIALECTS[CHAT]
