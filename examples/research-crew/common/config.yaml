name: research-crew
default_model: anthropic/claude-sonnet-4-5  # a model that all six runtimes can use
targets: [langgraph, google-adk, openai, claude, crewai, autogen]  # the first, unless --target names another
providers:
  local: {base_url: "http://127.0.0.1:11434/v1"}  # for `--model local/NAME`, as the recordings have
