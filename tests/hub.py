"""A stand-in for the Hugging Face Hub on loopback, which the real client talks to."""

import base64
import hashlib
import http.server
import json
import re
from dataclasses import dataclass, field

from huggingface_hub import ModelCard

TOKEN = "hf_" + "standin" * 5


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # files, by hash; the latest last

    @property
    def head(self):
        return next(reversed(self.commits), None)

    @property
    def files(self):
        return self.commits.get(self.head, {})

    def commit(self, files):
        self.commits[f"{len(self.commits) + 1:040x}"] = {k: v for k, v in (self.files | files).items() if v is not None}


class Hub(http.server.ThreadingHTTPServer):
    """`faults` maps a pattern of "METHOD path" to the response.

    That is a status, a pair of a status and an X-Error-Code, "drop" to close the connection, or "cut" to send half
    of the body.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.faults, self.asked, self.received = {}, {}, {}, [], b""


def is_large(name):
    return name.endswith((".safetensors", ".png"))


def oid(name, content):
    git = hashlib.sha1(b"blob %d\0%b" % (len(content), content))
    return (hashlib.sha256(content) if is_large(name) else git).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        hub, request = self.server, f"{self.command} {self.path.partition('?')[0]}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.asked.append(request)
        hub.received += self.body
        self.fault = next((fault for pattern, fault in hub.faults.items() if re.search(pattern, request)), None)
        self.known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.fault == "drop":
            return None
        if isinstance(self.fault, int):
            return self.reply(self.fault, {"error": "as the test asked"})
        if isinstance(self.fault, tuple):
            return self.reply(self.fault[0], {"error": "as the test asked"}, {"X-Error-Code": self.fault[1]})
        if self.headers.get("Authorization") and not self.known:
            return self.reply(401, {}, {"X-Error-Message": "Invalid credentials in Authorization header"})
        for pattern, action in ROUTES.items():
            if found := re.fullmatch(pattern.replace("ID", "(?P<name>[^/]+/[^/]+?)"), request):
                parts = found.groupdict()
                if name := parts.pop("name", None):
                    parts["repo"] = hub.repos.get(name)
                    if not parts["repo"] or (parts["repo"].private and not self.known):
                        return self.reply(404 if self.known else 401, {}, {"X-Error-Code": "RepoNotFound"})
                return action(self, **parts)
        return self.reply(404, {})

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def reply(self, status, content, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD" and not (self.fault == "cut" and "Range" in self.headers):
            self.wfile.write(content[: len(content) // 2] if self.fault == "cut" else content)

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] != "owner":
            return self.reply(403, {"error": "You don't have the rights to create a model under this namespace"})
        there = name in self.server.repos
        self.server.repos.setdefault(name, Repo(asked.get("visibility") == "private"))
        return self.reply(409 if there else 200, {"url": f"{self.server.address}/{name}"})

    def info(self, repo):
        self.reply(
            200,
            {
                "id": "owner/name",
                "private": repo.private,
                "sha": repo.head,
                "siblings": [{"rfilename": name} for name in repo.files],
            },
        )

    def validate(self):
        ModelCard(json.loads(self.body)["content"])
        self.reply(200, {})

    def preupload(self, repo):
        files = [
            {
                "path": name,
                "uploadMode": "lfs" if is_large(name) else "regular",
                "shouldIgnore": False,
                "oid": oid(name, repo.files[name]) if name in repo.files else None,
            }
            for name in (file["path"] for file in json.loads(self.body)["files"])
        ]
        self.reply(200, {"files": files})

    def batch(self, repo):
        objects = [
            found | {"actions": {"upload": {"href": f"{self.server.address}/blobs"}}}
            for found in json.loads(self.body)["objects"]
        ]
        self.reply(200, {"transfer": "basic", "objects": objects})

    def put(self):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.reply(200, {})

    def commit(self, repo):
        values = [line["value"] for line in map(json.loads, self.body.splitlines()) if line["key"] != "header"]
        blobs = self.server.blobs
        repo.commit(
            {v["path"]: base64.b64decode(v["content"]) if "content" in v else blobs.get(v.get("oid")) for v in values}
        )
        self.reply(200, {"commitUrl": f"{self.server.address}/owner/name/commit/{repo.head}", "commitOid": repo.head})

    def resolve(self, repo, revision, file):
        commit = repo.head if revision == "main" else revision
        if commit not in repo.commits:
            return self.reply(404, {}, {"X-Error-Code": "RevisionNotFound"})
        if (content := repo.commits[commit].get(file)) is None:
            return self.reply(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        start = int(re.findall(r"\d+", self.headers.get("Range", "0"))[0])
        headers = {"X-Repo-Commit": commit, "ETag": f'"{oid(file, content)}"'}
        return self.reply(206 if start else 200, content[start:], headers)


ROUTES = {
    "POST /api/repos/create": Handler.create,
    "POST /api/validate-yaml": Handler.validate,
    "GET /api/models/ID(?:/revision/main)?": Handler.info,
    "POST /api/models/ID/preupload/main": Handler.preupload,
    "POST /ID.git/info/lfs/objects/batch": Handler.batch,
    "PUT /blobs": Handler.put,
    "POST /api/models/ID/commit/main": Handler.commit,
    "(?:GET|HEAD) /ID/resolve/(?P<revision>[^/]+)/(?P<file>.+)": Handler.resolve,
}
