name: pay
runtime: openai
tools: [send_payment]
idempotent: [send_payment]
approval:
  - {tool: send_payment, when: amount > float(values.limit)}
