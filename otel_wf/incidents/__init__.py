"""A failure's manifest and saved inputs, and packs of them."""
