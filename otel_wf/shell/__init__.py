"""The one reader of shell strings and container lines. Nothing is executed, and no file is opened."""
