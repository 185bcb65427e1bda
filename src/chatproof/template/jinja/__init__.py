"""The Jinja dialect of chat templates."""
