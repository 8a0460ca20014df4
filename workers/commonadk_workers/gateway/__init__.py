"""Sees every model call of a process, below the SDKs, at the level of HTTP.

It asks permission, lets the request and the reply pass as they stream, and reads text, calls, usage and ending from
them. Other traffic passes untouched.
"""
