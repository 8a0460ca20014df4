name: solution-architect
default_model: openai/gpt-5-mini

compaction:
  after_tokens: 60000
providers:
  local: {base_url: "http://127.0.0.1:11434/v1"}  # for `--model local/NAME`, as the recordings have
