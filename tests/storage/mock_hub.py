"""A hub on this machine. Like the real one, it lists a data set, and sends each download on to another host."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

DATA_SET = "owner/games"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", cut=False, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.close_connection = cut
        with suppress(OSError):
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def list(self, hub, folder):
        names = [name for name in hub.files if name.startswith(f"{folder}/".lstrip("/"))]
        entries = [{"type": "file", "path": name, "size": len(hub.files[name]), "oid": "0"} for name in names]
        self.answer(200, json.dumps(entries).encode()) if names else self.answer(404, X_Error_Code="EntryNotFound")

    def send(self, hub, content):
        tag = f'W/"{hashlib.sha1(content).hexdigest()}"'
        if "If-Match" in self.headers:
            return self.answer(412)
        if not hub.has_ranges:
            return self.answer(200, content, ETag=tag)
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = content[start : last + 1]
        hub.requests += 1
        hub.sent += len(body)
        if hub.trouble_every and hub.requests % hub.trouble_every == 1:
            return self.answer(503)
        is_cut = bool(hub.trouble_every) and hub.requests % hub.trouble_every == 0
        hub.cuts += is_cut and len(body) > 1
        self.answer(206, body, is_cut, ETag=tag, Content_Range=f"bytes {start}-{start + len(body) - 1}/{len(content)}")

    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        path, token = unquote(address.path), self.headers.get("Authorization")
        if path.startswith("/files/"):
            hub.leaked_tokens += [token] * bool(token)
            if address.query not in ("", "download=true", f"signature={hub.signature}"):
                return self.answer(403)
            return self.send(hub, hub.files[path[7:]]) if path[7:] in hub.files else self.answer(404)
        if hub.data_set not in path or token != (hub.token and f"Bearer {hub.token}"):
            return self.answer(401, X_Error_Code="RepoNotFound")
        if path.startswith("/api/"):
            return self.list(hub, path.partition("/tree/main")[2].strip("/"))
        hub.resolved += 1
        name = quote(path.partition("/resolve/main/")[2])
        self.answer(302, Location=f"{hub.files_url}/{name}?signature={hub.signature}")


@contextmanager
def mock_hub():
    hub = SimpleNamespace(files={}, token=None, signature=0, has_ranges=True, trouble_every=0, leaked_tokens=[])
    hub.data_set = DATA_SET
    hub.requests = hub.sent = hub.cuts = hub.resolved = 0
    front, back = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    with front, back:
        for server in (front, back):
            server.hub, server.handle_error = hub, lambda *_: None
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub.url, hub.files_url = f"http://127.0.0.1:{front.server_port}", f"http://127.0.0.1:{back.server_port}/files"
        try:
            yield hub
        finally:
            front.shutdown()
            back.shutdown()
