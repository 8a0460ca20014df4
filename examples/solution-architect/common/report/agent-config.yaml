name: report
description: Writes the proposal.
runtime: google-adk
skills: [write-proposal]
builtins: [workspace]
