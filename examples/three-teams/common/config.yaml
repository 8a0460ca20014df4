name: three-teams
providers:
  local: {base_url: "http://127.0.0.1:11434/v1"}  # for `--model local/NAME`, as the recordings have
