"""Every span, attribute, cause and metric name, once."""
