entry: host
edges:
  # delegate: ask, and get an answer back. handoff: give the conversation away.
  - {from: host, to: counter, type: delegate}
