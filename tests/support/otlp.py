"""Sending spans to a server as an exporter in any language would."""

import base64
import json

import grpc
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from checkrein.tracing.ingest import encode_traces

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def as_json(*spans):
    return json.dumps(encode_traces(spans)).encode()


def as_message(*spans):
    return parse(encode_traces(spans), ExportTraceServiceRequest)


def as_protobuf(document, kind=ExportTraceServiceRequest):
    return parse(document, kind).SerializeToString()


def parse(document, kind):
    def with_base64_ids(fields):
        ids = {name: fields[name] for name in ("traceId", "spanId", "parentSpanId") if name in fields}
        return fields | {name: base64.b64encode(bytes.fromhex(text)).decode() for name, text in ids.items()}

    converted = json.loads(json.dumps(document), object_hook=with_base64_ids)
    return json_format.ParseDict(converted, kind(), max_recursion_depth=200)


def send(server, *spans):
    reply = server.request("/v1/traces", as_json(*spans))
    assert (reply.status, reply.json()) == (200, {})


def send_by_grpc(server, message, scope="admin", **options):
    metadata = [("authorization", f"Bearer {server.keys[scope]}")] if scope in server.keys else []
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        return TraceServiceStub(channel).Export(message, metadata=metadata, timeout=120, **options)
