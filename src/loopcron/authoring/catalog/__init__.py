"""Loops to start from: the built-in ones, those that a project has saved, and those of catalogs that a user names."""
