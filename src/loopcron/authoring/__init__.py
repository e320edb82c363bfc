"""Help with writing good loops. No run imports any of this."""
