name: solution-architect
default_model: openai/gpt-5-mini

compaction:
  after_tokens: 60000
