"""Providers' own clients, made to report to the turn. An adapter hands one to its SDK.

Left alone, SDKs drop parameters, tighten schemas, complete arguments that were cut short, guess at
usage and retry in ways of their own. So a client takes only the conversation from the SDK's request,
reads the reply itself, and then plays it to the SDK.

Each module imports its provider's package only when called, since not every environment has them all.
"""
