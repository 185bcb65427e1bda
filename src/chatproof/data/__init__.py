"""Training data: finding stray markers, and building loss masks that they cannot shift."""
