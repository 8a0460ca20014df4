name: judge
runtime: langgraph
output_schema:
  type: object
  properties:
    ok: {type: boolean}
    comments: {type: string}
  required: [ok, comments]
