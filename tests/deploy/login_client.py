"""The official Python client logs in to the URL given. It prints where the browser must go."""

import sys
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken


class Storage:
    def __init__(self) -> None:
        self.tokens: OAuthToken | None = None
        self.client: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client = client_info


async def show(url: str) -> None:
    print(f"visit {url}", flush=True)


async def read_callback() -> AuthorizationCodeResult:
    return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(input()).query)))


async def main(url: str, callback: str) -> None:
    metadata = OAuthClientMetadata(client_name="Python SDK", redirect_uris=[callback])
    storage = Storage()
    auth = OAuthClientProvider(url, metadata, storage, show, read_callback)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        first = storage.tokens.refresh_token
        auth.context.token_expiry_time = 1
        result = await client.call_tool("echo", {"text": "called"})
        print(f"{result.content[0].text}, refreshed: {storage.tokens.refresh_token != first}")


anyio.run(main, *sys.argv[1:])
