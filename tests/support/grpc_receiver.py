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
        self.span_ids = []

    def Export(self, request, context):
        if code := self.refusal(request):
            pause = RetryInfo(retry_delay={"nanos": 10**7}).SerializeToString()
            context.set_trailing_metadata([("google.rpc.retryinfo-bin", pause)])
            context.abort(grpc.StatusCode[code], "no")
        self.span_ids += (span.span_id.hex() for span in request.resource_spans[0].scope_spans[0].spans)
        return messages.ExportTraceServiceResponse()


@contextlib.contextmanager
def grpc_receiver(*options):
    server, receiver = grpc.server(ThreadPoolExecutor(2), options=options), GrpcReceiver()
    service.add_TraceServiceServicer_to_server(receiver, server)
    receiver.url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(0).wait()
