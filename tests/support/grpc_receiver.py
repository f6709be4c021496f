"""A small OTLP/gRPC receiver of spans that can misbehave."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from opentelemetry.proto.collector.trace.v1 import (
    trace_service_pb2 as messages,
    trace_service_pb2_grpc as service,
)


class GrpcReceiver(service.TraceServiceServicer):
    def __init__(self):
        self.refusal = lambda request: None  # Or the name of a status.
        self.trailers = [
            ("google.rpc.retryinfo-bin", RetryInfo(retry_delay={"nanos": 10**7}).SerializeToString())
        ]
        self.partial_success = None
        self.span_ids = []

    def Export(self, request, context):
        if code := self.refusal(request):
            context.set_trailing_metadata(self.trailers)
            context.abort(grpc.StatusCode[code], "no")
        for resource in request.resource_spans:
            self.span_ids += (span.span_id.hex() for span in resource.scope_spans[0].spans)
        return messages.ExportTraceServiceResponse(partial_success=self.partial_success)


@contextlib.contextmanager
def grpc_receiver(*options, port=0):
    server, receiver = grpc.server(ThreadPoolExecutor(2), options=options), GrpcReceiver()
    service.add_TraceServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    receiver.url = f"grpc://127.0.0.1:{port}"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(0).wait()
