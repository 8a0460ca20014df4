# A recording. `commonadk replay` plays it to the project's SDKs.
version: 1
recorded_at: '2026-12-30T07:27:13+00:00'
turns:
- prompt: Can order B200 be refunded?
  agent: policy
  model: local/smollm2
  steps:
  - agent: policy
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - content: |-
          Check the order that you are asked about against the refund policy. Give the verdict and its reason
          in one sentence.
        role: system
      - role: user
        content: Can order B200 be refunded?
      tool_choice: auto
      tools:
      - type: function
        function:
          name: check_refund
          description: Say whether the policy allows a refund of this order, and why.
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
      stream_options:
        include_usage: true
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: null
          tool_calls:
          - id: OT5r09zOXlS1zIwn4FoWUw6jqzTKmwDK
            type: function
            function:
              name: check_refund
              arguments: '{"order_id": "B200"}'
        finish_reason: tool_calls
      created: 1798615655
      id: chatcmpl-MwzDKPaoo7TvFU5fT5SYxGg8f0rWrC2U
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 37
        prompt_tokens: 249
        total_tokens: 286
        prompt_tokens_details:
          cached_tokens: 3
      timings:
        cache_n: 3
        prompt_n: 246
        prompt_ms: 13033.035
        prompt_per_token_ms: 52.97981707317073
        prompt_per_second: 18.875112358710002
        predicted_n: 37
        predicted_ms: 8789.595
        predicted_per_token_ms: 237.55662162162162
        predicted_per_second: 4.209522736826896
  - agent: policy
    tool: check_refund
    arguments:
      order_id: B200
    result: '{"allowed":false,"reason":"it was delivered 75 days ago, and the limit is 30"}'
  - agent: policy
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - <1-2 as before>
      - role: assistant
        tool_calls:
        - id: OT5r09zOXlS1zIwn4FoWUw6jqzTKmwDK
          function:
            arguments: '{"order_id": "B200"}'
            name: check_refund
          type: function
        content: null
      - content: '{"allowed":false,"reason":"it was delivered 75 days ago, and the limit is 30"}'
        role: tool
        tool_call_id: OT5r09zOXlS1zIwn4FoWUw6jqzTKmwDK
      tool_choice: auto
      tools: <as before>
      stream_options:
        include_usage: true
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: Order B200 cannot be refunded because it was delivered 75 days ago, and the limit is 30 days.
        finish_reason: stop
      created: 1798615669
      id: chatcmpl-4UiQFdEby9GbuNx0ELal0ItA3QwITOyb
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 29
        prompt_tokens: 324
        total_tokens: 353
        prompt_tokens_details:
          cached_tokens: 285
      timings:
        cache_n: 285
        prompt_n: 39
        prompt_ms: 4272.752
        prompt_per_token_ms: 109.5577435897436
        prompt_per_second: 9.12760675087157
        predicted_n: 29
        predicted_ms: 9410.234
        predicted_per_token_ms: 324.49082758620693
        predicted_per_second: 3.081751208312142
  status: finished
  answered_by: policy
  answer: Order B200 cannot be refunded because it was delivered 75 days ago, and the limit is 30 days.
  seconds: 35.75
