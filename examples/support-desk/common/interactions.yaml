entry: triage
edges:
  - {from: triage, to: orders, type: delegate}
  - {from: triage, to: policy, type: delegate}
  - {from: triage, to: refunds, type: handoff}
  - {from: triage, to: writer, type: handoff}
  - {from: refunds, to: writer, type: handoff}
