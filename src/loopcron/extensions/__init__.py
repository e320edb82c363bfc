"""The optional parts of a loop."""
