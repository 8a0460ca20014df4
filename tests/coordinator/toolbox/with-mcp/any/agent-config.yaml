name: any
mcp:
  - {name: any, command: any, tools: [any]}
