name: policy
description: Says whether the shop's policy allows a refund of an order.
runtime: autogen
tools: [check_refund]
idempotent: [check_refund]
