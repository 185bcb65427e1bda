"""Renders the stock prompt, and records who wrote each character of it."""
