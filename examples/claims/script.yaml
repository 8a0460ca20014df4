# What the scripted model says for each agent. It cannot read, so `extract` always gives the facts of claim.pdf.
version: 1
agents:
  extract:
    - {model: gemini-2.5-flash, error: 429, say: The quota is used up.}
    - '{"policy": "H-1042", "cause": "a burst pipe", "cost": 1850}'

  risk:
    - call: earlier_claims
    - {when: "(?s)conversation so far.*We have paid", say: '{"score": 0.9}'}
    - '{"score": 0.1}'

  pay:
    - when: Pay (?P<amount>[\d.]+) on policy (?P<policy>\S+)\.
      call:
        send_payment: {policy: "${policy}", amount: "${amount}"}
    - ${send_payment}

  draft:
    - when: &again "(?s)Paid: (?P<paid>[^\n]+).*how to appeal"
      call:
        write_letter: {text: &letter "We have paid ${paid}. To appeal, answer this letter within 30 days."}
    - {when: *again, say: *letter}
    - when: "Paid: (?P<paid>[^\n]+)"
      say: We have paid ${paid}.

  judge:
    - {when: "(?s)result of draft ===\n[^\n]*To appeal", say: '{"ok": true, "comments": ""}'}
    - '{"ok": false, "comments": "Say how to appeal."}'
