"""Finds the assistant's turns from origins, so that no text in a request can move them.

`forms` puts messages in the form that the template prints, `shape` learns how it opens and ends a reply, `turns`
finds the replies in one render, and `checks` says where the labels fall short. docs/training-data.md has the rules.
"""
