"""Plumbing that knows nothing of models: errors, limits, files, text diffs and worker processes."""
