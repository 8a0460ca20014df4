name: refunds
description: Pays a refund.
runtime: crewai
tools: [issue_refund]
