# commonadk eval examples/support-desk examples/support-desk/cases.yaml --recordings examples/support-desk/recordings
cases:
  - name: a parcel on its way
    prompt: Where is order A124?
    expect:
      contains: coffee grinder
      agents: [triage, orders]
      tools:
        in_order: [{find_order: {order_id: A124}}]
        never: [issue_refund]

  - name: too late for a refund
    agent: policy
    prompt: Can order B200 be refunded?
    expect:
      tools: [{check_refund: {order_id: B200}}]
      matches: (?i)\b(no|not|cannot)\b
