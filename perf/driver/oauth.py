"""A standpipe with --oauth, and a login to it."""

import base64
import contextlib
import hashlib
import json
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import parse_qs, urlencode, urlsplit

from .bench import Bench, Failure
from .client import Target
from .contestants import standpipe
from .gateway import Gateway

_PUBLIC = "https://gateway.example"


@contextlib.contextmanager
def logged_in(bench: Bench, under: Sequence[str] = ()) -> Iterator[tuple[Gateway, str]]:
    """A gateway whose target has an access token, and the fixed token that this stands for."""
    fixed = secrets.token_urlsafe(32)
    tokens = bench.file("tokens", f"caller {fixed}\n")
    flags = ["--oauth", "--public-url", _PUBLIC, "--token-file", str(tokens)]
    with standpipe(bench, *flags, under=under) as gateway:
        gateway.target = replace(gateway.target, token=_log_in(gateway.target, fixed))
        yield gateway, fixed


def _log_in(target: Target, token: str) -> str:
    metadata = json.dumps({"redirect_uris": ["http://127.0.0.1/callback"]})
    client = {
        "client_id": json.loads(_post(target, "/register", metadata))["client_id"],
        "resource": _PUBLIC + target.path,
    }
    verifier = secrets.token_urlsafe(32)
    digest = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    challenge = {"code_challenge": digest.decode().rstrip("="), "code_challenge_method": "S256"}
    page = target.get("/authorize?" + urlencode(client | challenge | {"response_type": "code"}))
    (request,) = re.findall(r'name="request" value="(.*?)"', page.decode())
    back = _post(target, "/authorize", urlencode({"request": request, "token": token}))
    (code,) = parse_qs(urlsplit(back).query)["code"]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return str(json.loads(_post(target, "/token", urlencode(client | grant)))["access_token"])


def _post(target: Target, path: str, body: str) -> str:
    """Where the response redirects to, or else its body."""
    kind = "json" if body.startswith("{") else "x-www-form-urlencoded"
    with contextlib.closing(target.connect()) as connection:
        connection.request("POST", path, body, {"Content-Type": f"application/{kind}"})
        response = connection.getresponse()
        text = response.read().decode()
    if response.status >= 400:
        raise Failure(f"POST {path}: {response.status} {text[:400]}")
    return response.getheader("Location", text)
