"""A private certificate authority, a real OpenID provider, and nginx with the manual's configuration."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.outside import CHECKOUT, absent, program


@dataclass(frozen=True)
class Pki:
    """The files of an authority, and of a certificate that it gave to `name`."""

    ca: Path
    cert: Path
    key: Path

    @property
    def flags(self):
        return [f"--tls-cert={self.cert}", f"--tls-key={self.key}"]


def make_pki(folder, name="IP:127.0.0.1"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "empty.cnf").touch()
    new = "req -config empty.cnf -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext basicConstraints=critical,CA:true "
        "-addext keyUsage=keyCertSign -addext subjectKeyIdentifier=hash",
        f"-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName={name} "
        "-addext authorityKeyIdentifier=keyid",
    ):
        command = [program("openssl"), *new.split(), *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return Pki(folder / "ca.pem", folder / "cert.pem", folder / "key.pem")


def write_whole(path, text):
    """Replace a file that another process may be reading."""
    path.with_suffix(".new").write_text(text, encoding="utf-8")
    path.with_suffix(".new").replace(path)


@dataclass(frozen=True)
class OpenIdProvider:
    issuer: str
    folder: Path
    pki: Pki

    def set_accounts(self, **accounts):
        """Give each account its claims. By default, its address is NAME@example.com, and is verified."""
        usual = {name: {"email": f"{name}@example.com", "email_verified": True} for name in accounts}
        claims = {
            name: {key: value for key, value in (usual[name] | given).items() if value is not None}
            for name, given in accounts.items()
        }
        write_whole(self.folder / "accounts.json", json.dumps(claims))

    def configure(self, server, rest=""):
        """Write the server's checkrein.toml. `rest` continues its `[sign_in]` table."""
        client = 'client_id = "checkrein"\nclient_secret = "client-secret"'
        text = f"[sign_in]\nissuer = '{self.issuer}'\nca_file = '{self.pki.ca}'\n{client}\n{rest}"
        write_whole(server.folder / "checkrein.toml", text)


@contextmanager
def _running(command, **popen):
    with subprocess.Popen(command, **popen) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def openid_provider(folder, pki, dashboard_url):
    packages = CHECKOUT / ".tools" / "openid"
    if not (packages / "ready").exists():
        absent("needs `make .tools/openid/ready`")
    folder.mkdir(parents=True)
    (folder / "node_modules").symlink_to(packages / "node_modules")
    script = shutil.copy(CHECKOUT / "tests" / "sign_in" / "provider.mjs", folder)
    command = [program("node"), script, folder, pki.cert, pki.key, f"{dashboard_url}signed-in"]
    with _running(command, stdout=subprocess.PIPE, text=True) as process:
        issuer = next(line.split()[1] for line in process.stdout if line.startswith("issuer "))
        yield OpenIdProvider(issuer, folder, pki)


def listening_socket():
    """Return a socket for `nginx` to take over, so that its port is known beforehand and no other test can take it."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    return listener


@contextmanager
def nginx(folder, listener, pki, *, server_port, dashboard_port):
    """Run the configuration in docs/reference/sign-in.md. Only its ports and the certificate's files are replaced."""
    page = (CHECKOUT / "docs" / "reference" / "sign-in.md").read_text(encoding="utf-8")
    (site,) = re.findall(r"```nginx.*?\n(.*?)```", page, re.DOTALL)
    ours = {
        "listen 443": f"listen 127.0.0.1:{listener.getsockname()[1]}",
        ":8501/": f":{dashboard_port}/",
        ":4318/": f":{server_port}/",
        "/etc/ssl/example.com/cert.pem": str(pki.cert),
        "/etc/ssl/example.com/key.pem": str(pki.key),
    }
    for theirs, replacement in ours.items():
        assert site.count(theirs) == 1, theirs
        site = site.replace(theirs, replacement)
    folder.mkdir(parents=True)
    files = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    user = "user root;" if os.geteuid() == 0 else ""  # or the worker could not write to the test's folder
    main = f"daemon off; {user} pid nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log access.log; {files}\n{site} }}")
    command = [shutil.which("nginx", path="/usr/sbin") or program("nginx"), "-p", folder, "-c", "nginx.conf"]
    inherited = os.environ | {"NGINX": f"{listener.fileno()};"}
    with _running([*command, "-e", "stderr"], env=inherited, pass_fds=[listener.fileno()]):
        listener.close()  # so that connections are refused if nginx fails
        yield
