"""Turns a prompt whose origins are known into token ids."""
