# A recording. `commonadk replay` plays it to the project's SDKs.
version: 1
recorded_at: '2026-12-30T07:08:03+00:00'
turns:
- prompt: Go.
  scripted: true
  steps:
  - agent: a
    model: openai/gpt-4o
    format: chat
    request:
      model: gpt-4o
      messages:
      - role: system
        content: You are a.
      - role: user
        content: Go.
      tools:
      - type: function
        function:
          name: pay
          description: Pay.
          parameters:
            additionalProperties: false
            properties:
              what:
                type: string
            required:
            - what
            type: object
      stream: true
      stream_options:
        include_usage: true
    reply:
      id: chatcmpl-scripted
      object: chat.completion
      created: 1
      model: gpt-4o
      choices:
      - index: 0
        message:
          role: assistant
          content: ''
          tool_calls:
          - id: call_649bd8ebbd024f64a28891c1
            type: function
            function:
              name: pay
              arguments: '{"what": "fee"}'
        finish_reason: tool_calls
      usage:
        prompt_tokens: 4
        completion_tokens: 1
        total_tokens: 5
        prompt_tokens_details:
          cached_tokens: 0
  - agent: a
    tool: pay
    arguments:
      what: fee
    result: paid fee
  - agent: a
    model: openai/gpt-4o
    format: chat
    request:
      model: gpt-4o
      messages:
      - <1-2 as before>
      - role: assistant
        content: ''
        tool_calls:
        - id: call_649bd8ebbd024f64a28891c1
          type: function
          function:
            name: pay
            arguments: '{"what": "fee"}'
      - role: tool
        tool_call_id: call_649bd8ebbd024f64a28891c1
        name: pay
        content: paid fee
      tools: <as before>
      stream: true
      stream_options:
        include_usage: true
    reply:
      id: chatcmpl-scripted
      object: chat.completion
      created: 1
      model: gpt-4o
      choices:
      - index: 0
        message:
          role: assistant
          content: I paid fee.
        finish_reason: stop
      usage:
        prompt_tokens: 6
        completion_tokens: 3
        total_tokens: 9
        prompt_tokens_details:
          cached_tokens: 0
  status: finished
  answered_by: a
  answer: I paid fee.
  seconds: 0.08
