"""Journals and the recording: how they are written, and read back as typed records."""
