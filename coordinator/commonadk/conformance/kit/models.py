"""Models, parameters and text that are hard to pass on unaltered."""

TRICKY = 'Use {repo}, {{city}}, ${x}, {input}, {tools} and {"a": 1}\n\n  Final Answer: café 日本 🙂 <b>\\n TERMINATE'
MODELS = {
    "openai": "openai/gpt-4o",
    "anthropic": "anthropic/claude-sonnet-4-5",
    "gemini": "gemini/gemini-3-pro-preview",
    "compatible": "local/team/own-model:7b",
    "litellm": "deepseek/far-model",
}
PARAMS = {
    "temperature": 0.25,
    "max_tokens": 321,
    "top_p": 0.75,
    "top_k": 17,
    "stop": ["HALT"],
    "presence_penalty": 0.5,
    "frequency_penalty": 0.125,
    "seed": 42,
}
