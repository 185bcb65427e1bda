"""Template languages: parsing with source spans, and rendering."""
