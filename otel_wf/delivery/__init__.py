"""Turns a recording into traces, metrics and logs, and sends them with the official OTLP exporters."""
