name: extract
runtime: google-adk
model: [gemini/gemini-2.5-flash, openai/gpt-5-mini]
output_schema:
  type: object
  properties:
    policy: {type: string}
    cause: {type: string}
    cost: {type: number, exclusiveMinimum: 0}
  required: [policy, cause, cost]
