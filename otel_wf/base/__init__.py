"""Small modules that every other package may use: the guard, hooks, settings, units and text."""
