"""The tools that a project declares: functions, MCP servers and builtins."""
