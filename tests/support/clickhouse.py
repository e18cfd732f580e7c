"""A ClickHouse server for tests: the embedded engine, chdb, behind the part of the HTTP interface that the store uses.

chdb has no listener of its own. This one lets tests use the real client, from any number of processes.
"""

import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

# The cluster `alone` has one shard, which is this process.
_CONFIG = """<clickhouse><tcp_port>{port}</tcp_port><remote_servers><alone><shard><replica>
<host>127.0.0.1</host><port>{port}</port></replica></shard></alone></remote_servers></clickhouse>"""
_OF_HTTP = re.compile("query|session_|wait_end|.*http_|client_protocol|buffer_size")


@contextmanager
def running_clickhouse(folder):
    """Start the server and yield its address. Append a database's name to use it."""
    with subprocess.Popen([sys.executable, "-P", __file__, str(folder)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"clickhouse://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, answer = 200, self._run(options, f"{options.get('query', '')}\n".lstrip().encode() + body)
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", "".join(re.findall(r"Code: (\d+)", answer.decode())[:1]))
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def _run(self, options, text):
        import chdb

        session, sessions = options.get("session_id", self.client_address), self.server.sessions
        db = sessions.pop(session, None) or chdb.connect(self.server.place)
        try:
            if settings := [f"{name} = '{value}'" for name, value in options.items() if not _OF_HTTP.match(name)]:
                db.query(f"SET {', '.join(settings)}")
            if insert := re.match(rb"(INSERT INTO [^\n]*) FORMAT ArrowStream\n", text):
                with tempfile.NamedTemporaryFile() as file:
                    file.write(text[insert.end() :])
                    file.flush()
                    return db.query(f"{insert[1].decode()} FROM INFILE '{file.name}' FORMAT ArrowStream").bytes()
            query, form = re.fullmatch(r"(?s)(.*?)(?:\sFORMAT (\w+))?", text.decode().strip()).groups()
            return db.query(query, form or "TabSeparated").bytes()
        finally:
            sessions[session] = db
            while len(sessions) > 50:
                sessions.pop(next(iter(sessions))).close()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    import chdb

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        config = Path(sys.argv[1], "config.xml")
        config.write_text(_CONFIG.format(port=server.server_port))
        server.place = f"{sys.argv[1]}/data?config-file={config}"
        server.engine, server.sessions = chdb.connect(server.place), {}
        print(server.server_port, flush=True)
        server.serve_forever()
