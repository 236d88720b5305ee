"""The validator can fail: each message passes, and is refused after one small change."""

import json
import os
from pathlib import Path

import pytest
import validate

SCHEMA_DIR = os.environ["MCP_SCHEMA"]
SCHEMAS = validate.load(Path(SCHEMA_DIR))
MODERN = validate.MODERN
META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}
AUDIO = {"type": "audio", "data": "", "mimeType": "audio/wav"}
TOOLS = {"tools": [], "resultType": "complete", "cacheScope": "private"}
ASKS = {"resultType": "input_required", "requestState": "s"}
ERROR = {"code": -32022, "message": "m"}
VERSIONS = {"requested": "x", "supported": []}


def record(revision, to="client", answers=None, **members):
    message = {"jsonrpc": "2.0", "id": 1, **members}
    return {"test": "t", "to": to, "revision": revision, "answers": answers, "message": message}


def result(revision, method, value):
    return record(revision, answers=method, result=value)


CASES = {
    "audio before it existed": (
        result("2025-03-26", "tools/call", {"content": [AUDIO]}),
        result("2024-11-05", "tools/call", {"content": [AUDIO]}),
    ),
    "no resultType": (
        result(MODERN, "tools/call", {"content": [], "resultType": "complete"}),
        result(MODERN, "tools/call", {"content": []}),
    ),
    "no ttlMs": (
        result(MODERN, "tools/list", {**TOOLS, "ttlMs": 0}),
        result(MODERN, "tools/list", TOOLS),
    ),
    "input_required to a legacy client": (
        result(MODERN, "tools/call", ASKS),
        result("2025-11-25", "tools/call", ASKS),
    ),
    "no _meta to a modern child": (
        record(MODERN, "child", method="tools/list", params={"_meta": META}),
        record(MODERN, "child", method="tools/list", params={}),
    ),
    "a removed method": (
        record("2025-11-25", "child", method="ping"),
        record(MODERN, "child", method="ping"),
    ),
    "a method that the tasks extension dropped": (
        record(MODERN, "child", method="tasks/get"),
        record(MODERN, "child", method="tasks/list"),
    ),
    "a request to a modern client": (
        record("2025-11-25", method="roots/list"),
        record(MODERN, method="roots/list"),
    ),
    "a null id": (
        record("2025-06-18", error=ERROR),
        record("2025-06-18", error=ERROR, id=None),
    ),
    "no list of revisions": (
        record(MODERN, error={**ERROR, "data": VERSIONS}),
        record(MODERN, error=ERROR),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_message_is_refused(name):
    right, wrong = CASES[name]
    assert not list(validate.faults(right, SCHEMAS))
    assert list(validate.faults(wrong, SCHEMAS))


def test_a_run_fails_on_a_wrong_message_or_a_missing_revision(tmp_path):
    def run(records):
        (tmp_path / "1.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        return validate.main(SCHEMA_DIR, str(tmp_path))

    error = {"code": 1, "message": "m"}
    good = [record(r, to, error=error) for r in SCHEMAS for to in ("client", "child")]
    assert run(good) == 0
    assert run(good[1:]) == 1
    assert run([*good, CASES["no ttlMs"][1]]) == 1
