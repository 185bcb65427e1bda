"""Renders unreviewed templates in a confined process, to show what a finding or a change really does."""
