"""Reading what a model was sent."""

from commonadk.scripted.native_tools import loosely

from .models import PARAMS

SPELLINGS = {
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "stop": ("stop", "stop_sequences"),
}


def sampling(request):
    """The parameters in a request, by the names of `model_params`."""
    body = request.body.get("generationConfig") or request.body.get("inferenceConfig") or request.body
    sent = {name.replace("_", "").lower(): value for name, value in body.items()}
    spellings = ((name, other.replace("_", "")) for name in PARAMS for other in SPELLINGS.get(name, [name]))
    return {name: sent[other] for name, other in spellings if sent.get(other) not in (None, [])}


def offered(request, name):
    """A tool's description and parameters, by our name for it. An SDK may have given it another."""
    return request.tools.get(name) or next(t for own, t in request.tools.items() if loosely(own) == loosely(name))


def texts(value):
    """Every string in a request's body."""
    within = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for each in within for text in texts(each)]
