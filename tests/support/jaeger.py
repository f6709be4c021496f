"""A real Jaeger 2 with its storage in memory."""

import contextlib
import json
from dataclasses import dataclass

import requests

from tests.support.servers import free_port, program, serving


@dataclass
class Jaeger:
    http_port: int
    grpc_port: int
    query_port: int

    def trace(self, trace_id):
        """The spans of a trace as the query API gives them, each with its tags as a dictionary."""
        reply = requests.get(f"http://127.0.0.1:{self.query_port}/api/traces/{trace_id}", timeout=30).json()
        spans = reply["data"][0]["spans"] if reply.get("data") else []
        return [{**span, "tags": {tag["key"]: tag["value"] for tag in span["tags"]}} for span in spans]


@contextlib.contextmanager
def running_jaeger(folder):
    binary = program("jaeger")
    ports = http, grpc, query, query_grpc = [free_port() for _ in range(4)]
    at = {port: {"endpoint": f"127.0.0.1:{port}"} for port in ports}
    config = {
        "receivers": {"otlp": {"protocols": {"http": at[http], "grpc": at[grpc]}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "main"}},
        "extensions": {
            "jaeger_storage": {"backends": {"main": {"memory": {"max_traces": 10000}}}},
            "jaeger_query": {
                "storage": {"traces": "main"},
                "http": at[query],
                "grpc": at[query_grpc],
                "enable_tracing": False,
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    (folder / "jaeger.yaml").write_text(json.dumps(config))
    with serving([binary, "--config", folder / "jaeger.yaml"], *ports, log=folder / "jaeger.log"):
        yield Jaeger(http, grpc, query)
