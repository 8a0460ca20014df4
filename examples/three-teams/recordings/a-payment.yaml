# A recording. `commonadk replay` plays it to the project's SDKs.
version: 1
recorded_at: '2026-12-30T07:22:32+00:00'
turns:
- prompt: Pay Corner Cafe 750 dollars.
  agent: payments
  model: local/smollm2
  steps:
  - agent: payments/model
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: false
      messages:
      - content: Make the payment that you are asked for.
        role: system
      - content: Pay Corner Cafe 750 dollars.
        role: user
      tools:
      - type: function
        function:
          name: send_payment
          description: Pay a customer, in dollars.
          parameters:
            properties:
              customer:
                type: string
              amount:
                type: integer
            required:
            - customer
            - amount
            type: object
    reply:
      choices:
      - finish_reason: tool_calls
        index: 0
        message:
          role: assistant
          content: ''
          tool_calls:
          - type: function
            function:
              name: send_payment
              arguments: '{"customer": "Corner Cafe", "amount": 750}'
            id: VvIAtZxTj8CelKF6jCDKbR76b1cKPWzO
      created: 1798615390
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 41
        prompt_tokens: 228
        total_tokens: 269
        prompt_tokens_details:
          cached_tokens: 3
      id: chatcmpl-RQbLhnOZ87IjN4FbKXpWuivSpKchlZFe
      timings:
        cache_n: 3
        prompt_n: 225
        prompt_ms: 15886.908
        prompt_per_token_ms: 70.60848
        prompt_per_second: 14.162604831600966
        predicted_n: 41
        predicted_ms: 14419.479
        predicted_per_token_ms: 351.6946097560975
        predicted_per_second: 2.843375963861108
  - agent: payments/tools
    tool: send_payment
    arguments:
      customer: Corner Cafe
      amount: 750
    decision:
      verb: approve
    result: $750 is on its way to Corner Cafe.
    sdk:
      result:
      - msgpack
      - $ext: 5
        of:
        - langchain_core.messages.tool
        - ToolMessage
        - content: $750 is on its way to Corner Cafe.
          additional_kwargs: {}
          response_metadata: {}
          type: tool
          name: send_payment
          id: lc_e100986f-863a-4b7f-8511-7c6f35e4299f
          tool_call_id: VvIAtZxTj8CelKF6jCDKbR76b1cKPWzO
          artifact: null
          status: success
        - model_validate_json
      body:
        returned: $750 is on its way to Corner Cafe.
  - agent: payments/model
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: false
      messages:
      - <1-2 as before>
      - content: null
        role: assistant
        tool_calls:
        - type: function
          id: VvIAtZxTj8CelKF6jCDKbR76b1cKPWzO
          function:
            name: send_payment
            arguments: '{"customer": "Corner Cafe", "amount": 750}'
      - content: $750 is on its way to Corner Cafe.
        role: tool
        tool_call_id: VvIAtZxTj8CelKF6jCDKbR76b1cKPWzO
      tools: <as before>
    reply:
      choices:
      - finish_reason: stop
        index: 0
        message:
          role: assistant
          content: The function successfully sent $750 to Corner Cafe.
      created: 1798615589
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 14
        prompt_tokens: 296
        total_tokens: 310
        prompt_tokens_details:
          cached_tokens: 268
      id: chatcmpl-DQq67hBNifeDASPFNTwgoFCHqhpoay0w
      timings:
        cache_n: 268
        prompt_n: 28
        prompt_ms: 1611.677
        prompt_per_token_ms: 57.559892857142856
        prompt_per_second: 17.3732081552321
        predicted_n: 14
        predicted_ms: 3993.02
        predicted_per_token_ms: 285.2157142857143
        predicted_per_second: 3.5061181762175
  status: finished
  answered_by: payments
  answer: The function successfully sent $750 to Corner Cafe.
  seconds: 36.52
