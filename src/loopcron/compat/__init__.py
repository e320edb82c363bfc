"""Other tools' loops, run under their own rules."""
