"""Serves a folder of buckets, with as much of S3's and Google's protocols as reading needs.

It runs as a process of its own, since Arrow's client for Google waits while it holds the GIL.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote

ROOT, KEY = Path(sys.argv[1]), sys.argv[2]


class Store(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "ETag": '"0"'} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.send_header("Last-Modified", "Sun, 01 Mar 2026 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        query, google = (
            dict(parse_qsl(query)),
            re.match(r"/storage/v1/b/([^/]+)(?:/o/?(.*))?", path),
        )
        bucket, key = google.groups("") if google else path[1:].partition("/")[::2]
        if not google and KEY not in self.headers.get("Authorization", ""):
            return self.reply(403)
        top, key = ROOT / bucket, unquote(key)
        if not key:
            return self.list_objects(top, query, google)
        if not (top / key).is_file():
            return self.reply(404)
        data = (top / key).read_bytes()
        if google and query.get("alt") != "media":
            return self.reply(200, json.dumps({"name": key, "size": len(data)}).encode())
        if not (span := re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(200, data)
        first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        with open(ROOT / "sent", "a") as sent:
            print(last + 1 - first, file=sent)
        self.reply(206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(data)}")

    do_HEAD = do_GET

    def list_objects(self, top, query, google):
        start, after = query.get("prefix", ""), query.get("start-after", "")
        sizes = {
            x.relative_to(top).as_posix(): x.stat().st_size for x in top.rglob("*") if x.is_file()
        }
        keys = sorted(key for key in sizes if key.startswith(start) and key > after)
        deep = [key for key in keys if "delimiter" in query and "/" in key[len(start) :]]
        folders = sorted({key[: key.index("/", len(start)) + 1] for key in deep})
        keys = [key for key in keys if key not in deep]
        if google:
            items = [{"name": key, "size": sizes[key], "bucket": top.name} for key in keys]
            return self.reply(200, json.dumps({"items": items, "prefixes": folders}).encode())
        time = "<LastModified>2026-03-01T00:00:00Z</LastModified>"
        parts = [f"<Contents><Key>{x}</Key><Size>{sizes[x]}</Size>{time}</Contents>" for x in keys]
        parts += [f"<CommonPrefixes><Prefix>{x}</Prefix></CommonPrefixes>" for x in folders]
        parts.append(f"<KeyCount>{len(parts)}</KeyCount>")
        self.reply(200, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())


with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
