# What the scripted model says, so that the crew runs without a key: pass this file to --scripted.
version: 1
agents:
  host:
    - call:
        delegate_to_counter: {message: "${prompt}"}
    - say: "The counter says: ${delegate_to_counter}"
  counter:
    - call:
        count_words: {text: "${prompt}"}
    - say: ${count_words} words.
