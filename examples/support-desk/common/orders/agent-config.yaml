name: orders
description: Looks up an order, with its items and its delivery.
runtime: langgraph
tools: [find_order]
idempotent: [find_order]
