# What the scripted model says. The passage in the answer is the one that the tool really finds.
version: 1
agents:
  lead:
    - call:
        delegate_to_researcher: {message: "${prompt}"}
    - call: transfer_to_writer
  researcher:
    - call:
        search_notes: {query: "${prompt}"}
    - say: ${search_notes.passage} (${search_notes.source})
      otherwise: The notes have nothing on that.
  writer:
    - say: ${delegate_to_researcher}
