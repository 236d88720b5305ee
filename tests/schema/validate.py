"""Validates recorded traffic against the JSON Schema of each MCP revision.

Usage: validate.py SCHEMA_DIR TRAFFIC_DIR

SCHEMA_DIR holds REVISION.json for each revision. TRAFFIC_DIR holds the records that
tests/support/traffic.rs writes: each message that standpipe sent to a client or a child.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

Json = dict[str, Any]

MODERN = "2026-07-28"
# Results that are not named after their request.
RESULTS = {"tasks/result": "Result", "tasks/list": "ListTasksResult"}
# Methods that left the modern schema for an extension.
EXTENDED = {"tasks/get", "tasks/cancel"}
ERRORS = {
    -32020: "HeaderMismatchError",
    -32021: "MissingRequiredClientCapabilityError",
    -32022: "UnsupportedProtocolVersionError",
}


class Schema:
    def __init__(self, path: Path) -> None:
        self.root = json.loads(path.read_text())
        self.section = "$defs" if "$defs" in self.root else "definitions"
        self.types = self.root[self.section]
        self.methods = {
            kind["properties"]["method"]["const"]: name
            for name, kind in self.types.items()
            if "const" in kind.get("properties", {}).get("method", {})
            and not name.startswith(("Client", "Server"))
        }

    def faults(self, name: str, value: Any) -> Iterator[str]:
        schema = {self.section: self.types, "$ref": f"#/{self.section}/{name}"}
        error = best_match(validator_for(self.root)(schema).iter_errors(value))
        if error:
            yield f"not a {name}: at {error.json_path}: {error.message[:200]}"

    def result_type(self, method: str | None, result: Any) -> str:
        if isinstance(result, dict):
            if result.get("resultType") == "input_required":
                return "InputRequiredResult"
            if result.get("resultType") == "task":  # Defined by an extension.
                return "Result"
            if "task" in result and method == "tools/call":
                return "CreateTaskResult"
        name = RESULTS.get(method, self.methods.get(method, "").replace("Request", "Result"))
        return name if name in self.types else "Result"


def faults(record: Json, schemas: dict[str, Schema]) -> Iterator[str]:
    """What is wrong with one message."""
    message, revision = record["message"], record["revision"]
    schema = schemas[revision]
    if "error" in message and "id" not in message:
        # Every revision's transport allows it, but no schema did before this one.
        schema = schemas[max(revision, "2025-11-25")]
    yield from schema.faults("JSONRPCMessage", message)
    if "method" in message:
        method = message["method"]
        if revision == MODERN and record["to"] == "client" and "id" in message:
            yield "a request to a modern client"
        if method in schema.methods:
            yield from schema.faults(schema.methods[method], message)
        elif revision == MODERN and method in EXTENDED:
            pass
        elif any(method in other.methods for other in schemas.values()):
            yield f"{method} is not in this revision"
    elif "result" in message:
        name = schema.result_type(record["answers"], message["result"])
        if name not in schema.types:
            yield f"{name} is not in this revision"
        else:
            yield from schema.faults(name, message["result"])
    elif (name := ERRORS.get(message.get("error", {}).get("code"))) and revision == MODERN:
        yield from schema.faults(name, message)


def records(directory: Path) -> Iterator[Json]:
    """Each record once, however often and under whatever number it was sent."""
    seen = set()
    for path in sorted(directory.glob("*.jsonl")):
        with path.open(encoding="utf-8", newline="\n") as lines:
            for record in map(json.loads, lines):
                message = dict(record["message"])
                if isinstance(message.get("id"), int):
                    message["id"] = 0
                key = json.dumps({**record, "test": None, "message": message})
                if key not in seen:
                    seen.add(key)
                    yield record


def load(directory: Path) -> dict[str, Schema]:
    return {path.stem: Schema(path) for path in directory.glob("*.json")}


def main(schema_dir: str, traffic_dir: str) -> int:
    schemas = load(Path(schema_dir))
    counts: Counter[tuple[str, str]] = Counter()
    problems = [] if schemas else [f"no schema in {schema_dir}"]
    for record in records(Path(traffic_dir)):
        if record["revision"] not in schemas:  # A test of an unknown revision.
            continue
        counts[record["revision"], record["to"]] += 1
        for fault in faults(record, schemas):
            where = f"{record['test']}: to a {record['revision']} {record['to']}"
            problems.append(f"{where}: {fault}\n    {json.dumps(record['message'])[:400]}")
    for revision in sorted(schemas):
        sides = {side: counts[revision, side] for side in ("client", "child")}
        print(f"{revision}: {sides['client']} messages to clients, {sides['child']} to children")
        problems += [f"nothing went to a {revision} {side}" for side, n in sides.items() if not n]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
