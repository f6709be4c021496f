"""A failure's saved inputs: export, pack and replay."""
