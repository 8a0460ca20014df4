name: risk
runtime: langgraph
tools: [earlier_claims]
idempotent: [earlier_claims]
output_schema:
  type: object
  properties:
    score: {type: number, minimum: 0, maximum: 1}
  required: [score]
