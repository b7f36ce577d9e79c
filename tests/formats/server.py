"""A web server on loopback that serves a folder, and can misbehave."""

import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.ranges = self.lengths = self.versions = True
        self.stop_after = self.status = self.redirect = None
        self.sent = self.whole_downloads = 0
        self.logins = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.logins.append(self.headers["Authorization"])
        path = server.folder / unquote(urlsplit(self.path).path)[1:]
        if server.redirect:
            return self._answer(302, {"Location": server.redirect + self.path}, b"")
        if server.status or not path.is_file():
            return self.send_error(server.status or 404)
        data, status = path.read_bytes(), 200
        headers = {"ETag": f'"{zlib.crc32(data)}"'} if server.versions else {}
        if server.ranges and (asked := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        server.whole_downloads += not self.headers["Range"]
        return self._answer(status, headers, data)

    def _answer(self, status, headers, data):
        self.send_response(status)
        if self.server.lengths:
            self.send_header("Content-Length", str(len(data)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sent += len(data)
        self.wfile.write(data[: self.server.stop_after] if status == 200 else data)

    def log_message(self, *args):
        pass
