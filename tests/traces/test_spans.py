"""What a span holds, by OpenTelemetry's semantic conventions for MCP."""

import hashlib
import json
import time

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7"
OTHER_TRACE, OTHER = "4bf92f3577b34da6a3ce929d0e0e4736", "b7ad6b7169203331"
SAMPLED_ROOT = 1 | SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
SAMPLED_CHILD = SAMPLED_ROOT | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def attributes(holder):
    found = {each.key: each.value.string_value for each in holder.attributes}
    assert len(found) == len(holder.attributes)
    return found


@pytest.fixture
def gateway(serve, collector):
    gateway = serve("--deny-tools", "big").initialize()
    assert collector.span().name == "initialize"
    return gateway


def test_a_tools_call(gateway, collector):
    before = time.time_ns()
    gateway.call("sleep", ms=50, secret="hunter2")
    span = collector.span()
    session = gateway.session["Mcp-Session-Id"].encode()
    assert (span.name, span.kind) == ("tools/call sleep", Span.SPAN_KIND_SERVER)
    assert attributes(span) == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": "2025-11-25",
        "mcp.session.id": hashlib.sha256(session).hexdigest()[:16],
        "jsonrpc.request.id": "7",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "sleep",
        "enduser.id": "ann",
        "client.address": "127.0.0.1",
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "standpipe.server": "scripted-child",
        "standpipe.outcome": "ok",
    }
    assert (len(span.trace_id), len(span.span_id), span.parent_span_id) == (16, 8, b"")
    assert (span.flags, span.status.code) == (SAMPLED_ROOT, Status.STATUS_CODE_UNSET)
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    assert before - 10**9 < start <= end - 50_000_000 and end <= time.time_ns()


def test_the_span_lies_between_the_clients_and_the_childs(gateway, collector):
    meta = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=1"}
    header = f"00-{OTHER_TRACE}-{OTHER}-01"
    reply = gateway.request("tools/call", {"name": "about", "_meta": meta}, traceparent=header)
    span = collector.span()
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.trace_state, span.flags) == ("a=1", SAMPLED_CHILD)
    (link,) = span.links
    assert (link.trace_id.hex(), link.span_id.hex()) == (OTHER_TRACE, OTHER)
    given = json.loads(reply["result"]["content"][0]["text"])["meta"]
    assert given == {"traceparent": f"00-{TRACE}-{span.span_id.hex()}-01", "tracestate": "a=1"}

    gateway.request("ping", {}, traceparent=header)
    span = collector.span()
    assert (span.name, span.parent_span_id.hex(), len(span.links)) == ("ping", OTHER, 0)


def test_a_call_whose_parent_is_not_sampled_has_no_span(gateway, collector):
    gateway.request("ping", {"_meta": {"traceparent": f"00-{TRACE}-{PARENT}-00"}})
    gateway.request("tools/list", {})
    assert collector.span().name == "tools/list"


@pytest.mark.parametrize(
    ("tool", "arguments", "outcome", "kind"),
    [
        ("fail", {}, "ok", "tool_error"),
        ("fail", {"code": -32000}, "error", "-32000"),
        ("crash", {}, "child_exited", "-31001"),
        ("big", {}, "forbidden", "-32602"),
    ],
)
def test_a_failure(gateway, collector, tool, arguments, outcome, kind):
    error = gateway.call(tool, **arguments).get("error", {})
    span = collector.span()
    found = attributes(span)
    assert (found["standpipe.outcome"], found["error.type"]) == (outcome, kind)
    assert found.get("rpc.response.status_code") == (kind if error else None)
    assert span.status == Status(code=Status.STATUS_CODE_ERROR, message=error.get("message"))


@pytest.mark.parametrize(
    ("method", "params", "name", "key", "value"),
    [
        ("prompts/get", {"name": "greet"}, "prompts/get greet", "gen_ai.prompt.name", "greet"),
        (
            "resources/read",
            {"uri": "db://me:hunter2@host/a@b?key=hunter2"},
            "resources/read",
            "mcp.resource.uri",
            "db://host/a@b",
        ),
        ("made/up", {}, "other", "mcp.method.name", "made/up"),
    ],
)
def test_what_a_call_names(gateway, collector, method, params, name, key, value):
    gateway.request(method, params)
    span = collector.span()
    assert (span.name, attributes(span)[key]) == (name, value)


def test_a_clients_text_of_any_length_decodes(gateway, collector):
    texts = {"x" * length: "x" * min(length, 256) for length in [*range(100, 135), 256, 5000]}
    texts |= {'"\n\0': '"\n\0', "\ud800": "\ufffd", "x" + "é" * 200: "x" + "é" * 127 + "\ufffd"}
    for text, expected in texts.items():
        gateway.request("tools/call", {"name": text}, request_id=text[:257])
        span = collector.span()
        assert span.name == f"tools/call {expected}"
        found = attributes(span)
        assert found["gen_ai.tool.name"] == found["jsonrpc.request.id"] == expected


def test_a_modern_client_on_stdio(serve, collector):
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    request = {"jsonrpc": "2.0", "id": "a", "method": "tools/list", "params": {"_meta": meta}}
    serve("--stdio").process.communicate(json.dumps(request) + "\n", timeout=30)
    found = attributes(collector.span())
    assert len(found.pop("mcp.session.id")) == 16
    assert found == {
        "mcp.method.name": "tools/list",
        "mcp.protocol.version": "2026-07-28",
        "jsonrpc.request.id": "a",
        "enduser.id": "anonymous",
        "network.transport": "pipe",
        "standpipe.server": "scripted-child",
        "standpipe.outcome": "ok",
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"service.name": "standpipe"}),
        (
            {"RESOURCE_ATTRIBUTES": "service.name=a, team = b%2Cc"},
            {"service.name": "a", "team": "b,c"},
        ),
        ({"RESOURCE_ATTRIBUTES": "service.name=a", "SERVICE_NAME": "b"}, {"service.name": "b"}),
    ],
)
def test_the_resource(serve, collector, variables, expected):
    serve(**variables).initialize()
    _, spans = collector.request()
    scope = spans.scope_spans[0].scope
    assert scope.name == "standpipe" and scope.version
    assert attributes(spans.resource) == expected | {"service.version": scope.version}


def test_gzip_over_tls_to_a_private_authority(serve, collector, tmp_path):
    cert = collector.use_tls(tmp_path)
    serve(EXPORTER_OTLP_CERTIFICATE=cert, EXPORTER_OTLP_TRACES_COMPRESSION="gzip").initialize()
    headers, spans = collector.request()
    assert headers["Content-Encoding"] == "gzip"
    assert spans.scope_spans[0].spans[0].name == "initialize"


def test_a_collector_that_is_not_trusted_gets_nothing(serve, collector, tmp_path):
    collector.use_tls(tmp_path)
    gateway = serve().initialize()
    # A stop ends the retries, which would otherwise go on until the time limit.
    gateway.process.terminate()
    gateway.wait_log("dropping spans.*certificate")
    assert collector.posted.empty()
