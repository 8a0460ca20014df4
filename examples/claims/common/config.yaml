name: claims
default_model: [openai/gpt-5-mini, anthropic/claude-haiku-4-5]
providers:
  local: {base_url: "http://127.0.0.1:11434/v1"}  # for `--model local/NAME`, as the recordings have
