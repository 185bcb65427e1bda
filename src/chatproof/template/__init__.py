"""The Jinja dialect of chat templates: parsing, source spans, constant folding and rendering."""
