# `make environments` syncs this project, which builds the environment of the MCP client.
name: with-mcp
default_model: openai/gpt-4o
targets: [mock]
