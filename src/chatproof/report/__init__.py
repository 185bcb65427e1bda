"""Presents results in a terminal, as JSON, as SARIF and as HTML. All that it quotes is hostile text."""
