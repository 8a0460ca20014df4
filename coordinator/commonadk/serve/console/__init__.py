"""The console in the browser. The server renders each view, and streams it again whenever it changes.

The script in `static/` only signs in, follows that stream, patches the page and sends forms.
"""
