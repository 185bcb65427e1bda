"""The guard for servers that tokenize for themselves. Unlike the guard on ids, it changes text."""
