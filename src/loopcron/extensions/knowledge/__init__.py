"""The Markdown knowledge base that loops share. Agents read it, and loopcron does all of their writing for them."""
