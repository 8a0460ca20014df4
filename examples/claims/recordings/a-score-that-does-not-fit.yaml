# A recording. `commonadk replay` plays it to the project's SDKs.
version: 1
recorded_at: '2026-12-30T07:24:09+00:00'
turns:
- prompt: Please settle my claim. Policy H-1042. A burst pipe. The repair cost 1850.
  model: local/smollm2
  user: dana
  context:
    limit: '1000'
  steps:
  - agent: extract
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - role: system
        content: |-
          Read the attached claim form. Give the policy's number, the cause of the damage in a few words, and the cost of the repair.

          Give your final answer as JSON alone, with no text around it. It must fit this JSON Schema:
          {"type": "object", "properties": {"policy": {"type": "string"}, "cause": {"type": "string"}, "cost": {"type": "number", "exclusiveMinimum": 0}}, "required": ["policy", "cause", "cost"]}

          You are an agent. Your internal name is "extract".
      - role: user
        content: Please settle my claim. Policy H-1042. A burst pipe. The repair cost 1850.
      stream_options:
        include_usage: true
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: '{"policy": "H-1042", "cause": "burst pipe", "cost": 1850}'
        finish_reason: stop
      created: 1798615471
      id: chatcmpl-Bx8spHxaahEjqvnfiNsHXmDlKG2XRdCy
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 28
        prompt_tokens: 165
        total_tokens: 193
        prompt_tokens_details:
          cached_tokens: 3
      timings:
        cache_n: 3
        prompt_n: 162
        prompt_ms: 12138.869
        prompt_per_token_ms: 74.93129012345679
        prompt_per_second: 13.345559623388306
        predicted_n: 28
        predicted_ms: 2975.597
        predicted_per_token_ms: 106.27132142857144
        predicted_per_second: 9.409876404634094
  - agent: claims
    tool: step
    arguments:
      name: extract
      round: 1
  - agent: price
    asked:
      policy: H-1042
      cost: 1850
    answer: '{"amount":1600.0}'
    is_json: true
  - agent: claims
    tool: step
    arguments:
      name: price
      round: 1
  - agent: risk
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - content: |-
          Score how likely this claim is to be false, from 0 to 1. Look at the user's earlier claims first. A policy that has
          been paid already today scores above 0.8.

          Give your final answer as JSON alone, with no text around it. It must fit this JSON Schema:
          {"type": "object", "properties": {"score": {"type": "number", "minimum": 0, "maximum": 1}}, "required": ["score"]}
        role: system
      - content: |-
          Please settle my claim. Policy H-1042. A burst pipe. The repair cost 1850.

          === The result of extract ===
          {"policy": "H-1042", "cause": "burst pipe", "cost": 1850}
        role: user
      stream_options:
        include_usage: true
      tools:
      - type: function
        function:
          name: earlier_claims
          description: List what this user has been paid today, by policy.
          parameters:
            additionalProperties: false
            properties: {}
            type: object
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: |-
            The function "earlier_claims" has been called with the following arguments:
            {"policy": "H-1042", "cause": "burst pipe", "cost": 1850}
        finish_reason: stop
      created: 1798615496
      id: chatcmpl-3WX7fMqykt5inw1Rgc3LcvFCFGW9oid4
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 46
        prompt_tokens: 362
        total_tokens: 408
        prompt_tokens_details:
          cached_tokens: 3
      timings:
        cache_n: 3
        prompt_n: 359
        prompt_ms: 15859.653
        prompt_per_token_ms: 44.17730640668524
        prompt_per_second: 22.636056413087978
        predicted_n: 46
        predicted_ms: 9075.607
        predicted_per_token_ms: 197.29580434782608
        predicted_per_second: 5.068531504283956
  - agent: risk
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - <1-2 as before>
      - content: |-
          The function "earlier_claims" has been called with the following arguments:
          {"policy": "H-1042", "cause": "burst pipe", "cost": 1850}
        role: assistant
      - content: |-
          Your answer does not fit the output schema: $: 'score' is a required property
          Answer again, with JSON alone that fits the schema.
        role: user
      stream_options:
        include_usage: true
      tools: <as before>
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: '{"type": "object", "properties": {"score": {"type": "number", "minimum": 0, "maximum": 1}}}'
        finish_reason: stop
      created: 1798615504
      id: chatcmpl-CHt0sSZC6Ccl7uUrt8w9P2BkruooGOlS
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 32
        prompt_tokens: 448
        total_tokens: 480
        prompt_tokens_details:
          cached_tokens: 407
      timings:
        cache_n: 407
        prompt_n: 41
        prompt_ms: 2234.19
        prompt_per_token_ms: 54.492439024390244
        prompt_per_second: 18.35116977517579
        predicted_n: 32
        predicted_ms: 5720.248
        predicted_per_token_ms: 178.75775
        predicted_per_second: 5.5941630502733455
  - agent: risk
    model: local/smollm2
    format: chat
    request:
      model: smollm2
      stream: true
      messages:
      - <1-4 as before>
      - content: '{"type": "object", "properties": {"score": {"type": "number", "minimum": 0, "maximum": 1}}}'
        role: assistant
      - content: |-
          Your answer does not fit the output schema: $: 'score' is a required property
          Answer again, with JSON alone that fits the schema.
        role: user
      stream_options:
        include_usage: true
      tools: <as before>
    reply:
      choices:
      - index: 0
        message:
          role: assistant
          content: '{"type": "object", "properties": {"score": {"type": "number", "minimum": 0, "maximum": 1}}}'
        finish_reason: stop
      created: 1798615512
      id: chatcmpl-RbtEDW4zavk8BWDRhKSI1EC9CgFuBqXq
      model: smollm2
      system_fingerprint: b1-3c585b3
      object: chat.completion
      usage:
        completion_tokens: 32
        prompt_tokens: 520
        total_tokens: 552
        prompt_tokens_details:
          cached_tokens: 479
      timings:
        cache_n: 479
        prompt_n: 41
        prompt_ms: 2538.564
        prompt_per_token_ms: 61.91619512195122
        prompt_per_second: 16.150863243944215
        predicted_n: 32
        predicted_ms: 5209.335
        predicted_per_token_ms: 162.79171875
        predicted_per_second: 6.142818613124324
  - agent: claims
    tool: step
    arguments:
      name: risk
      round: 1
  status: failed
  error: 'agent risk (langgraph): its answer does not fit `output_schema` after 3 tries: $: ''score'' is a required property'
  seconds: 56.56
