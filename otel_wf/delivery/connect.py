"""Chooses the transport for an endpoint. Each loads its client library only when it is chosen."""

from collections.abc import Mapping

from otel_wf.delivery.endpoint import Endpoint
from otel_wf.delivery.transport import Transport


def open_transport(endpoint: Endpoint, otel: Mapping[str, str]) -> Transport:
    if endpoint.is_grpc:
        from otel_wf.delivery.over_grpc import GrpcTransport

        return GrpcTransport(endpoint, otel)
    from otel_wf.delivery.over_http import HttpTransport

    return HttpTransport(endpoint, otel)
