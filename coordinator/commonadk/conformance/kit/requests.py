"""Reading what a model was sent."""

from .models import PARAMS

SPELLINGS = {
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "stop": ("stop", "stop_sequences"),
}


def sampling(request):
    """The parameters in a request, by the names of `model_params`."""
    body = request.body.get("generationConfig", request.body)
    sent = {name.replace("_", "").lower(): value for name, value in body.items()}
    spellings = ((name, other.replace("_", "")) for name in PARAMS for other in SPELLINGS.get(name, [name]))
    return {name: sent[other] for name, other in spellings if sent.get(other) not in (None, [])}
