name: counter
description: Counts the words of a text.
runtime: autogen
tools: [count_words]
