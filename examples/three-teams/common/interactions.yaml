entry: desk
edges:
  - {from: desk, to: policy, type: delegate}
  - {from: desk, to: payments, type: delegate}
