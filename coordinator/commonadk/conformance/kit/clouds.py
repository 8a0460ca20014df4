"""What a cloud's client needs beside its model: credentials, and stand-ins for the services that give them."""

import hashlib
import hmac
import http.server
import json
import re
import threading
from urllib.parse import quote

TOKEN = "dummy-vertex-token"
_SECRET = "dummy-secret"


def is_rightly_signed(request):
    """By AWS's Signature Version 4."""
    headers = request.headers
    scope, names, given = re.search(
        r"=.*?/(.*?), *SignedHeaders=(.*?), *Signature=(.*)", headers["authorization"]
    ).groups()
    lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names.split(";"))
    canonical = "\n".join(
        ["POST", quote(request.path, "/~"), "", lines, names, hashlib.sha256(request.data).hexdigest()]
    )
    signed = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{_SECRET}".encode()
    for text in *scope.split("/"), "\n".join(signed):
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex() == given


class Credentials(http.server.ThreadingHTTPServer):
    """Google's token service. It also poses as both clouds' metadata services, which nothing should ask."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.metadata_requests = []
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def variables(self, folder, model_url):
        here = f"127.0.0.1:{self.server_port}"
        (folder / "subject").write_text("dummy-subject")
        account = {
            "type": "external_account",
            "audience": "dummy-audience",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://{here}/token",
            "credential_source": {"file": str(folder / "subject")},
        }
        (folder / "google.json").write_text(json.dumps(account))
        return {
            "AZURE_OPENAI_ENDPOINT": model_url,
            "AZURE_OPENAI_API_KEY": "dummy-azure-key",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": model_url,
            "AWS_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": "dummy-bedrock-key",
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{here}",
            "GOOGLE_VERTEX_BASE_URL": model_url,
            "GOOGLE_CLOUD_PROJECT": "dummy-project",
            "GOOGLE_CLOUD_LOCATION": "europe-west1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), here),
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})

    def do_GET(self):
        self.server.metadata_requests.append(self.path)
        self._answer(404, {})

    do_PUT = do_GET

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
