"""An OpenAI-compatible gateway that guards requests on their way to a model server."""
