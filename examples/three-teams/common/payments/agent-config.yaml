name: payments
description: Pays a customer.
runtime: langgraph
entrypoint: graph:graph
requires: {project: ../../payments}
approval: [send_payment]
