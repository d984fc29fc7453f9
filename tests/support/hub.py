"""A stand-in for the Hugging Face hub on loopback, and a way to run sonant against it."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_LATEST = "f" * 40
_STORE = "/store"


class StandInHub:
    """`files` maps (repo, path) to bytes, at any revision. `requests` logs (method, path).

    As on the real one, a file's address redirects. The log has both requests under that address.
    `TOKEN` opens the `gated` repositories. `faults` maps the end of a URL to (status, headers).
    """

    TOKEN = "hf_accepted"

    def __init__(self, home):
        self.files, self.gated, self.faults, self.requests = {}, set(), {}, []
        self.silent = False  # Accepts connections and never answers.
        self.delay_s = 0  # before each reply
        self._home, self._closing = home, threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("_", (_Handler,), {"hub": self}))
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add_folder(self, repo, folder, prefix=""):
        for path in folder.rglob("*"):
            if path.is_file():
                self.files[repo, prefix + path.relative_to(folder).as_posix()] = path.read_bytes()

    def sonant(self, *arguments, **environment):
        return self.python("-m", "sonant", *arguments, **environment)

    def python(self, *arguments, stderr=subprocess.PIPE, **environment):
        """The client reads its settings on import, so each run is a process of its own."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        ours = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HOME": str(self._home),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=inherited | ours | environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=120,
        )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        redirected, path = path.startswith(_STORE), path.removeprefix(_STORE)
        self.hub.requests.append((self.command, path))
        self.hub._closing.wait(self.hub.delay_s)
        if self.hub.silent:
            self.hub._closing.wait()
        elif faults := [fault for end, fault in self.hub.faults.items() if path.endswith(end)]:
            self._reply(*faults[0])
        elif match := re.fullmatch(r"/api/models/([^/]+/[^/]+)(/.*)?", path):
            self._describe(match[1], match[2] or "")
        elif match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
            self._resolve(*match.groups(), redirected)
        else:
            self._reply(404)

    def _describe(self, repo, rest):
        files = {path: data for (owner, path), data in self.hub.files.items() if owner == repo}
        if not files:
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if rest.startswith("/tree"):
            body = [
                {"type": "file", "path": path, "size": len(data), "oid": _etag(data)}
                for path, data in files.items()
            ]
        else:
            body = {"id": repo, "sha": _LATEST, "siblings": [{"rfilename": path} for path in files]}
        return self._reply(200, {"Content-Type": "application/json"}, json.dumps(body).encode())

    def _resolve(self, repo, revision, path, redirected):
        if repo in self.hub.gated and self.headers["Authorization"] != f"Bearer {self.hub.TOKEN}":
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        commit = {"X-Repo-Commit": _LATEST if revision == "main" else revision.ljust(40, "0")}
        if (data := self.hub.files.get((repo, path))) is None:
            return self._reply(404, commit | {"X-Error-Code": "EntryNotFound"})
        etag = f'"{_etag(data)}"'
        if redirected:
            return self._reply(200, commit | {"ETag": etag}, data)
        if not path.endswith((".safetensors", ".gguf")):
            return self._reply(307, commit | {"Location": _STORE + self.path})
        # A large file is served from elsewhere, and the redirect describes it.
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(data)}
        location = f"http://127.0.0.1:{self.server.server_port}{_STORE}{self.path}"
        return self._reply(302, commit | linked | {"Location": location})

    def _reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _etag(data):
    return hashlib.sha1(data).hexdigest()
