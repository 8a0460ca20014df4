entry: lead
edges:
  - {from: lead, to: researcher, type: delegate}
  - {from: lead, to: writer, type: handoff}
