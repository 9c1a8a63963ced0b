"""As much of the Hugging Face hub as engraft uses, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Repository:
    files: dict = field(default_factory=dict)
    private: bool = False
    gated: bool = False
    mirrored: bool = False  # its record names a later commit than its files, which are listed for main alone
    breaks_off: bool = False  # downloads end half way, and cannot be resumed
    held: threading.Event | None = None  # downloads wait for it half way

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=(), share=1):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for header in (("Content-Length", str(len(data))), ("ETag", hashlib.sha256(data).hexdigest()), *headers):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: int(share * len(data))])

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        repositories, home = self.server.repositories, f"http://127.0.0.1:{self.server.server_port}"
        if self.path == "/api/validate-yaml":
            return self.reply({})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked.get('organization') or 'me'}/{asked['name']}"
            repositories.setdefault(
                name, Repository(private=asked.get("private") or asked.get("visibility") == "private")
            )
            return self.reply({"url": f"{home}/{name}"})
        name, action, rest = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)/?(\w*)(.*)", self.path).groups()
        if (repository := repositories.get(name)) is None:
            return self.reply({}, 404, [("X-Error-Code", "RepoNotFound")])
        if action == "resolve" and repository.gated:
            return self.reply({}, 403, [("X-Error-Code", "GatedRepo")])
        if action == "resolve":
            if repository.breaks_off and "Range" in self.headers:
                return self.reply({}, 400)
            content = repository.files[rest.split("/", 2)[2]]
            if (held := repository.held) and self.command == "GET":
                self.reply(content, 200, [("X-Repo-Commit", repository.commit)], 0.5)
                held.wait(60)
                with suppress(ConnectionError):
                    self.wfile.write(content[len(content) // 2 :])
                return None
            return self.reply(content, 200, [("X-Repo-Commit", repository.commit)], 0.5 if repository.breaks_off else 1)
        if action == "tree" and repository.mirrored and not rest.startswith("/main"):
            return self.reply({}, 404)
        if action == "tree":
            listed = repository.files.items()
            return self.reply([{"type": "file", "path": n, "size": len(data), "oid": "0" * 40} for n, data in listed])
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if action == "commit":
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            repository.files |= {file["path"]: base64.b64decode(file["content"]) for file in added}
            return self.reply(
                {"commitUrl": f"{home}/{name}/commit/{repository.commit}", "commitOid": repository.commit}
            )
        commit = "f" * 40 if repository.mirrored else repository.commit
        return self.reply({"id": name, "private": repository.private, "sha": commit})

    do_HEAD = do_POST = do_GET


@contextmanager
def stand_in_hub(repositories):
    """Yields its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories = repositories
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
