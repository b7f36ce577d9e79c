"""A web server on loopback that serves a folder, and can misbehave."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0" * 20


class Server(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.ranges = self.lengths = self.versions = True
        self.stop_after = self.status = self.redirect = None
        self.sent = self.whole_downloads = 0
        self.logins, self.asked, self.proxy_logins = [], [], []
        self.upcoming = []  # the statuses of the next answers
        self.absent, self.closed = 404, set()
        self.advice = {}  # headers that come with a status
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.logins.append(self.headers["Authorization"])
        server.proxy_logins.append(self.headers["Proxy-Authorization"])
        server.asked.append(self.path)
        name = unquote(urlsplit(self.path).path)[1:]
        if status := server.upcoming.pop(0) if server.upcoming else server.status:
            location = {"Location": f"http://moved.invalid/{name}"} if status == 302 else {}
            return self._answer(status, location | server.advice, b"")
        if server.redirect:
            return self._answer(302, {"Location": server.redirect + self.path}, b"")
        if name.startswith("api/models/"):  # as the Hub, with one repository
            files = [{"rfilename": path.name} for path in server.folder.iterdir()]
            info = {"id": "org/name", "sha": COMMIT, "siblings": files}
            if "/tree/" in name:
                sizes = {path.name: path.stat().st_size for path in server.folder.iterdir()}
                info = [{"type": "file", "path": n, "size": s, "oid": n} for n, s in sizes.items()]
            return self._answer(200, {}, json.dumps(info).encode())
        path = server.folder / re.sub(r"org/name/resolve/\w+/", "", name)
        if path.name in server.closed:
            return self.send_error(403)
        if not path.is_file():
            return self.send_error(server.absent)
        data, status = path.read_bytes(), 200
        headers = {"ETag": f'"{zlib.crc32(data)}"'} if server.versions else {}
        if server.ranges and (asked := re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            first, last = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        server.whole_downloads += not self.headers["Range"]
        return self._answer(status, headers | {"X-Repo-Commit": COMMIT}, data)

    do_HEAD = do_GET

    def _answer(self, status, headers, data):
        self.send_response(status)
        if self.server.lengths:
            self.send_header("Content-Length", str(len(data)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            is_probe = self.headers["Range"] == "bytes=0-4095"
            self.server.sent += len(data := data if is_probe else data[: self.server.stop_after])
            self.wfile.write(data)

    def log_message(self, *args):
        pass
