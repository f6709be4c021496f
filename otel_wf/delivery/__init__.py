"""Turns a recording into metrics, and sends both signals over OTLP."""
