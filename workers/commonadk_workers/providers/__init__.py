"""What adapters share about each provider: keys, clients, parameters and request forms.

Each module imports its provider's package only when called, since not every environment has them all.
"""

import os

from commonadk_protocol.messages import Model

RETRIES = 2
"""After a 429, a 5xx or a failed connection. Nothing else is retried."""


def api_key(model: Model) -> str:
    """Never empty, or a client would send the key of its usual provider to somebody else's server."""
    return os.environ[model.api_key_env] if model.api_key_env else "not-needed"
