"""The only code that imports Toil."""
