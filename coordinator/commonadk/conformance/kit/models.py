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
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d4944415478da63646060f80f0001050101a5f645400000000049454e44ae426082"
)
PDF = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n%%EOF\n"
