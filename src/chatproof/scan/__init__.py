"""Judges templates and Surfaces. Nothing here renders a template or touches a file."""
