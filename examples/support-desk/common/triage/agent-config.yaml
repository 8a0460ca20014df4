name: triage
description: Reads a customer's message and decides who deals with it.
runtime: google-adk
