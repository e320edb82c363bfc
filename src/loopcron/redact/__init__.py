"""Finding secrets, and taking them out of whatever is sent, shown or stored.

`shapes` says what looks like a secret in any text, and `inline` applies that to each text of a loop. `redactor`
remembers the values that they find, with those of variables and hidden files, and replaces them.
"""
