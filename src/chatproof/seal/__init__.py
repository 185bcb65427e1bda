"""Checks that one prompt holds only what the template's reviewer was shown. docs/seal.md has the three rules.

`outline` hides a request's words, `layout` puts them back (rule 1), `facts` says what an outline's prompt holds
(rules 2 and 3), and `check` holds a prompt to all three. Nothing here renders, or knows a template language.
"""
