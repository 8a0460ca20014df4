"""The scripted model, spoken to directly. The behaviour suite covers its streams, through real clients."""

import json
import urllib.error
import urllib.request

import pytest

from commonadk import ScriptedModel, ValidationError
from commonadk.conformance.kit.projects import write

USER = {"role": "user", "content": "Hello there"}


def post(model, path, body):
    request = urllib.request.Request(model.url + path, json.dumps({"model": "m", **body}).encode())
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def chat(model, *messages, **more):
    return post(model, "/v1/chat/completions", {"messages": list(messages), **more})


def called(name, result=None):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
    answer = [] if result is None else [{"role": "tool", "tool_call_id": name, "content": result}]
    return [{"role": "assistant", "tool_calls": [call]}, *answer]


def said(reply):
    status, text = reply
    assert status == 200, text
    return json.loads(text)["choices"][0]["message"]["content"]


# For each format: the path, a sound request, one with an unanswered call, and one with an illegal tool name.
GEMINI_USER = {"role": "user", "parts": [{"text": "Hello there"}]}
FORMATS = {
    "chat": (
        "/v1/chat/completions",
        {"messages": [USER]},
        {"messages": [USER, *called("f"), USER]},
        {"tools": [{"function": {"name": "a b"}}]},
    ),
    "responses": (
        "/v1/responses",
        {"input": [USER]},
        {"input": [USER, {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}]},
        {"tools": [{"name": "a b"}]},
    ),
    "anthropic": (
        "/v1/messages",
        {"messages": [USER], "max_tokens": 9},
        {
            "messages": [
                USER,
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
            ]
        },
        {"tools": [{"name": "a b", "input_schema": {}}]},
    ),
    "gemini": (
        "/v1beta/models/gemini-2.5-pro:generateContent",
        {"contents": [GEMINI_USER]},
        {"contents": [GEMINI_USER, {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}, GEMINI_USER]},
        {"tools": [{"functionDeclarations": [{"name": "a b"}]}]},
    ),
}


@pytest.mark.parametrize(("path", "sound", "unanswered", "illegal"), FORMATS.values(), ids=FORMATS)
def test_each_format_answers_and_refuses_as_providers_do(scripted_model, path, sound, unanswered, illegal):
    steps = [{"say": "You said ${prompt}", "call": {"f": {"n": 1}}, "usage": {"input": 123, "output": 456}}]
    scripted_model.play({"m": steps, "gemini-2.5-pro": steps})
    status, text = post(scripted_model, path, sound)
    assert status == 200
    assert all(part in json.dumps(json.loads(text)) for part in ("You said Hello there", '"name": "f"', "123", "456"))
    tools = {"tools": [{"name": "f", "input_schema": {}}]} if "max_tokens" in sound else {}
    status, text = post(scripted_model, path, sound | unanswered | tools)
    assert (status, "has no result" in text) == (400, True)
    status, text = post(scripted_model, path, sound | illegal)
    assert (status, "does not match" in text) == (400, True)


def test_a_chat_stream_reports_usage_only_when_asked(scripted_model):
    scripted_model.play({"m": ["Hi."]})
    assert "usage" not in chat(scripted_model, USER, stream=True)[1]
    assert '"prompt_tokens": 2' in chat(scripted_model, USER, stream=True, stream_options={"include_usage": True})[1]


def test_placeholders(scripted_model):
    scripted_model.play({"m": [{"call": "f"}, {"when": r"Hello (?P<who>\w+)", "say": "${who} ${f.a.1} $${f} {x}"}]})
    assert said(chat(scripted_model, USER, *called("f", '{"a": [1, {"b": 2}]}'))) == 'there {"b": 2} ${f} {x}'


def test_steps_with_after_take_over_when_control_comes_back(scripted_model):
    scripted_model.play({"m": ["First visit.", {"after": "transfer_to_m", "say": "Back again."}]})
    assert said(chat(scripted_model, USER)) == "First visit."
    assert (
        said(chat(scripted_model, USER, *called("transfer_to_m", "The conversation is now with m."))) == "Back again."
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [({"n": ["Hi."]}, "no agent `m`"), ({"m": []}, "no reply 1 for `m`"), ({"m": ["${f}"]}, "`f` has no value")],
)
def test_a_script_that_has_no_answer_says_so(scripted_model, script, cause):
    scripted_model.play(script)
    status, text = chat(scripted_model, USER)
    assert (status, cause in text) == (400, True)


def test_a_scripts_errors_have_file_and_line(root):
    write(root / "script.yaml", "agents:\n  a:\n    - sey: Hi\n    - when: (\n")
    with pytest.raises(ValidationError) as raised:
        ScriptedModel(root / "script.yaml")
    assert raised.value.errors == [
        "common/script.yaml:3: unknown key `sey`; did you mean `say`?",
        "common/script.yaml:4: `agents.a.when`: must be a valid regular expression",
    ]
