"""Finding secrets, and taking them out of whatever is sent, shown or stored.

`shapes` says what looks like a secret in a loop's own text, and `inline` applies that to each text of a loop.
`contents` does so for a file of settings. `redactor` remembers the values that they find, with those of variables and
hidden files, and replaces them. It also replaces what `tokens` and `private_keys` know by its shape.
"""
