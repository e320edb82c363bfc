"""Claude Code and Codex as agents.

A CLI needs the network and its login, and a model's commands may have neither. So the CLI only talks to the model: it
runs in an empty folder with its own shell and file tools off, and gets loopcron's tools over MCP.
"""
