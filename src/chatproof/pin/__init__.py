"""Locks, and comparing one Surface with another. Comparison does no I/O."""
