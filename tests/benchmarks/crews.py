"""The turn that most of the benchmarks take: one tool call, and an answer of 20 words."""

from commonadk.conformance.kit.projects import write_project

PROMPT = "What is 2 + 3?"
ANSWER = "The sum of those two numbers is 5, and I checked that with the tool which you gave to me."
CODE = '''
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
_MODELS = {"google-adk": "gemini/gemini-2.5-flash", "claude": "anthropic/claude-sonnet-4-5"}


def model_of(runtime):
    return _MODELS.get(runtime, "openai/gpt-4o")


def script(delay=0):
    steps = [{"call": {"add": {"a": 2, "b": 3}}, "delay": delay}, {"say": ANSWER, "delay": delay}]
    return {model.partition("/")[2]: steps for model in (*_MODELS.values(), "openai/gpt-4o")}


def write_adder(folder, runtime, **config):
    agents = {"adder": {"code": CODE, "skill": "Add numbers."}}
    return write_project(folder / runtime, agents, targets=[runtime], default_model=model_of(runtime), **config)
