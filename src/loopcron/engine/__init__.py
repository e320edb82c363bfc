"""One run: the round loop, and how its state moves. Start at `rounds.py`."""
