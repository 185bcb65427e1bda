"""Go templates as Ollama runs them: parsed, lowered to Jinja's syntax tree, and rendered from that tree."""
