"""The guard: a control id appears only where the template's own text wrote it."""
