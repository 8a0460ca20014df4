entry: architect
edges:
  - {from: architect, to: requirements, type: delegate}
  - {from: architect, to: design, type: delegate, after: [requirements], review: true}
  - {from: architect, to: cost, type: delegate, after: [requirements, design], background: true}
  - {from: architect, to: report, type: delegate, after: [requirements, design, cost]}
