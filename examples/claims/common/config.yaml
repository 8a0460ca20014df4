name: claims
default_model: [openai/gpt-5-mini, anthropic/claude-haiku-4-5]
