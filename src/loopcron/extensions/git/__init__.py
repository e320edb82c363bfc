"""`[git]`: a loop that works in a worktree of its own, and commits what passed the gate to one branch."""
