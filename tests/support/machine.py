"""The checkout, and the variables that tests run with."""

import os
import sys
from pathlib import Path

from commonadk.environments.cache import cache_folder
from commonadk.environments.runtimes import RUNTIMES as _RUNTIMES

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples" / "support-desk"
RUNTIMES = sorted(_RUNTIMES)
NOWHERE = "http://127.0.0.1:9"
KEYS = {f"{name}_API_KEY": f"dummy-{name.lower()}-key" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}

_CACHE = cache_folder()
_FOR_INSTALLERS = ("UV_", "PIP_", "SSL_CERT_", "XDG_", "HOME", "PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
INSTALLER_VARIABLES = {name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_INSTALLERS)}
"""What uv needs to reach a package index, taken before the scrubbing."""


def scrubbed(home):
    """Dummy keys and addresses on loopback, so that no test can reach a provider."""
    return {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{INSTALLER_VARIABLES['PATH']}",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "COMMONADK_CACHE_DIR": str(_CACHE),
        "UV_OFFLINE": "1",  # a missing environment fails the test; `make test` builds them first
        "UV_COMPILE_BYTECODE": "0",  # Python compiles the few modules that are imported
        **KEYS,
        **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), NOWHERE),
    }
