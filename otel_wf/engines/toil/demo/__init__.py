"""A small real workflow in which one tool crashes."""
