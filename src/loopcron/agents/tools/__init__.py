"""The tools that loopcron gives a model."""
