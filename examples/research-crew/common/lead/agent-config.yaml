name: lead
description: Plans the research for a question.
