name: writer
description: Writes the answer.
