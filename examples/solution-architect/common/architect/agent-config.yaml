name: architect
description: Leads the work on a proposal.
runtime: langgraph
builtins: [plan]
