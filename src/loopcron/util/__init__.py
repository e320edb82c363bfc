"""Small helpers that know nothing of loops."""
