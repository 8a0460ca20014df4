"""JSON Schemas: those that users and models write, and those of our YAML files."""
