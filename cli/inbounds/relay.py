"""Relay MCP from stdio to an inbounds server, adding the host's key.

It decides nothing, and never resends. This file is also the whole program of the Desktop bundle, so it
imports nothing of ours.
"""

import base64
import json
import os
import re
import ssl
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import httpx2
import truststore

PARALLEL_REQUESTS = 32
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_INTERNAL_ERROR = -32603


def endpoint(address: str) -> httpx2.URL:
    """The MCP URL of the server at `address`, written with or without /mcp. Raises ValueError."""
    try:
        url = httpx2.URL(address.strip().rstrip("/").removesuffix("/mcp") + "/mcp")
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise ValueError("Write the server's address as a plain URL, such as https://inbounds.example.com.")
    if url.scheme == "http" and not _is_loopback(url):
        raise ValueError(f"{url} would carry the key in the clear. Use https, or a loopback address.")
    return url


def _is_loopback(url: httpx2.URL) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", url.host))


def host_key(token: str) -> str:
    """Return `token` if a host may hold it, or raise ValueError."""
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise ValueError("Put the host's key in INBOUNDS_TOKEN. `inbounds key create` makes one.")
    if token.startswith("inb_operator_"):
        raise ValueError("That is an operator key, which no host may hold. Use a seat or workspace key.")
    return token


class Relay:
    def __init__(self, address: str, token: str) -> None:
        """Check the address and the key, or raise ValueError with a message for a person."""
        self._url = endpoint(address)
        self._token = host_key(token)
        self._handshake_version: str | None = None
        self._writing = threading.Lock()

    def run(self, lines: Iterable[bytes], output: BinaryIO) -> None:
        """Relay until `lines` ends and every request has its answer."""
        verify = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # it holds a company's own authority
        use_proxy = not _is_loopback(self._url)
        headers = {"Authorization": f"Bearer {self._token}", "Accept": "application/json, text/event-stream"}
        timeout = httpx2.Timeout(120, connect=10)

        def answer(message: dict[str, Any]) -> None:
            reply = self._ask(http, message)
            if "id" in message:
                with self._writing:
                    output.write(
                        json.dumps({**reply, "jsonrpc": "2.0", "id": message["id"]}).encode() + b"\n"
                    )
                    output.flush()

        with (
            httpx2.Client(headers=headers, timeout=timeout, verify=verify, trust_env=use_proxy) as http,
            ThreadPoolExecutor(PARALLEL_REQUESTS) as threads,
        ):
            for line in filter(bytes.strip, lines):
                try:
                    message = json.loads(line)
                except (ValueError, RecursionError):
                    message = None
                if isinstance(message, dict) and isinstance(message.get("method"), str):
                    threads.submit(answer, message)
                else:
                    print("Skipped a line that is not a JSON-RPC request or notification.", file=sys.stderr)

    def _ask(self, http: httpx2.Client, message: dict[str, Any]) -> dict[str, Any]:
        try:
            response = http.post(self._url, content=json.dumps(message), headers=self._headers(message))
        except httpx2.HTTPError as error:
            cause = error if isinstance(error, httpx2.ConnectError) else type(error).__name__
            return _failure(f"No answer came from {self._url} ({cause}). Check the address and the network.")
        if response.status_code == 202:
            return {}
        try:
            reply = _object(response.json())
        except ValueError:
            reply = {}
        if "jsonrpc" not in reply:
            advice = reply.get("error") or "Check that this is the address of an inbounds server."
            return _failure(f"{self._url} answered HTTP {response.status_code}. {advice}")
        if message["method"] == "initialize":
            self._handshake_version = _object(reply.get("result")).get("protocolVersion")
        return reply

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        """Return the headers that repeat parts of the body. The sessionless protocol requires all of them."""
        params = _object(message.get("params"))
        repeated = {
            "MCP-Protocol-Version": _object(params.get("_meta")).get(_VERSION_KEY, self._handshake_version),
            "Mcp-Method": message["method"],
            "Mcp-Name": params.get("name", params.get("uri")),
        }
        headers = {name: _header_value(text) for name, text in repeated.items() if isinstance(text, str)}
        return {"Content-Type": "application/json", **headers}


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _failure(message: str) -> dict[str, Any]:
    print(message, file=sys.stderr)  # hosts keep this in their log
    return {"error": {"code": _INTERNAL_ERROR, "message": message}}


if __name__ == "__main__":
    try:
        relay = Relay(sys.argv[1], os.environ.get("INBOUNDS_TOKEN", ""))
    except ValueError as problem:
        sys.exit(str(problem))
    relay.run(sys.stdin.buffer, sys.stdout.buffer)
