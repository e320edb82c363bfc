"""Running commands: in a sandbox if a model chose them, and never leaving a process behind."""
