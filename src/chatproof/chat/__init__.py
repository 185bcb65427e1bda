"""The shape of a chat request: its paths, its strings, and what makes it well formed."""
