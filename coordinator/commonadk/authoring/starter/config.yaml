name: my-crew
default_model: openai/gpt-5-mini  # or anthropic/..., gemini/...; put the key in .env, beside this file
targets: [openai]  # the runtime of agents that name none
