"""Who is given which password, by a remote on loopback that asks for one."""

import base64
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.github import TOKEN
from support.world import program


@pytest.fixture
def passwords(world, repos):
    """Serves the remote over HTTPS to whoever has TOKEN. Gives the passwords that were sent."""
    sent, key, certificate = set(), world.root / "key.pem", world.root / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            password = base64.b64decode(self.headers.get("authorization", "")[6:]).decode().partition(":")[2]
            sent.update(filter(None, [password]))
            if password != TOKEN:
                return self.wfile.write(b"HTTP/1.0 401 No\r\nwww-authenticate: Basic\r\ncontent-length: 0\r\n\r\n")
            path, _, query = self.path.partition("?")
            cgi = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "REMOTE_USER": "tester"}
            cgi |= {"GIT_PROJECT_ROOT": str(world.root), "GIT_HTTP_EXPORT_ALL": "1"}
            cgi |= {"CONTENT_TYPE": self.headers.get("content-type", "")}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=world.env | cgi)
            length = len(answer.partition(b"\r\n\r\n")[2])
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n%s" % (length, answer))

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        repos.git("remote", "set-url", "origin", f"https://127.0.0.1:{server.server_port}/{repos.remote.name}")
        world.env["GIT_SSL_CAINFO"] = str(certificate)
        yield sent
        server.shutdown()


def test_git_never_waits_on_a_prompt(world, repos, passwords):
    ask = world.script(world.bin / "ask", f"touch {world.root}/asked; echo x")
    world.env |= {"GIT_ASKPASS": str(ask), "SSH_ASKPASS": str(ask)}
    repos.loop()
    exit = world.run()
    assert exit.outcome == "blocked" and "prompts disabled" in exit.reason and not (world.root / "asked").exists()
    assert not passwords


def test_a_token_goes_to_its_own_host_alone_and_into_no_store(world, repos, passwords):
    program("gh")
    repos.git("config", "credential.helper", "store")
    world.env |= {"GH_TOKEN": TOKEN, "GH_ENTERPRISE_TOKEN": TOKEN}
    repos.loop()
    exit = world.run()
    assert exit.outcome == "blocked" and "GH_HOST" in exit.reason and not passwords

    world.env["GH_HOST"] = repos.git("remote", "get-url", "origin").split("/")[2]
    assert world.run().outcome == "met" and repos.offered == ["done"]
    assert passwords == {TOKEN} and not (world.home / ".git-credentials").exists()
