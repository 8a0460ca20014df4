name: support-desk
default_model: openai/gpt-5-mini

providers:
  # For `--model local/NAME`. This is Ollama's address; vLLM, llama.cpp and LM Studio work alike.
  local:
    base_url: http://127.0.0.1:11434/v1

limits:
  timeout: 300
  max_model_calls: 30
