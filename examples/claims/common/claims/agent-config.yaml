name: claims
description: Settles an insurance claim, from its form to the letter.
steps:
  - extract
  - parallel:
      - {run: price, input: {policy: "${extract.policy}", cost: "${extract.cost}"}}
      - risk
  - run: pay
    if: risk.score <= 0.8
    input: Pay ${price.amount} on policy ${extract.policy}.
  - loop:
      - run: draft
        input: |
          The claim: ${extract}
          Paid: ${state.get("paid", {}).get(extract.policy, "nothing yet, as an assessor will call")}
          Comments on your last draft: ${judge.comments}
      - judge
    until: judge.ok
    max: 3
output: draft
