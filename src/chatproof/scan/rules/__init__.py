"""Rules: each module turns what is known about a template or a Surface into findings."""
