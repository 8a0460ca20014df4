"""An OpenID Connect provider on loopback. It signs in whoever `signed_in` names, with no questions."""

import base64
import hashlib
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

AUDIENCE, SECRET = "crew", "secret-of-the-client"


def new_key():
    return rsa.generate_private_key(65_537, 2_048)


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://localhost:{self.server_address[1]}"
        self.keys, self.codes, self.signed_in = {"first": new_key()}, {}, None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, name, kid="first", key=None, algorithm="RS256", **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": name, "exp": time.time() + 600, **changes}
        claims = {claim: value for claim, value in claims.items() if value is not None}
        return jwt.encode(claims, None if algorithm == "none" else key or self.keys[kid], algorithm, {"kid": kid})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, url = self.server, urlsplit(self.path)
        if url.path == "/keys":
            public = {
                kid: jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True) for kid, key in issuer.keys.items()
            }
            self._say({"keys": [key | {"kid": kid} for kid, key in public.items()]})
        elif url.path == "/login":
            asked = issuer.codes[code := uuid.uuid4().hex] = dict(parse_qsl(url.query))
            self._say({}, 302, Location=f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}")
        else:
            routes = {"jwks_uri": "keys", "authorization_endpoint": "login", "token_endpoint": "token"}
            self._say({"issuer": issuer.url} | {name: f"{issuer.url}/{path}" for name, path in routes.items()})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = self.server.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        login = base64.b64encode(f"{AUDIENCE}:{SECRET}".encode()).decode()
        wanted = asked.get("code_challenge"), asked.get("redirect_uri"), self.headers["Authorization"]
        if wanted == (challenge.decode(), form["redirect_uri"], f"Basic {login}"):
            self._say({"id_token": self.server.token(self.server.signed_in)})
        else:
            self._say({"error": "invalid_grant"}, 400)

    def _say(self, body, status=200, **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
