"""Adding, listing and removing entries, the same on every backend."""
