name: research-crew
default_model: anthropic/claude-sonnet-4-5  # a model that all six runtimes can use
targets: [langgraph, google-adk, openai, claude, crewai, autogen]  # the first, unless --target names another
