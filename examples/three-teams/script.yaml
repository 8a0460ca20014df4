# Stands in for the models. The SDKs and the tools are real.
agents:
  desk:
    - call: {find_claim: {claim_id: C7}}
    - call: {delegate_to_policy: {message: "${find_claim}"}}
    - call: {delegate_to_payments: {message: "Pay Corner Cafe. ${delegate_to_policy}"}}
    - "${delegate_to_policy} ${delegate_to_payments}"
  policy/reader:
    - call: {read_clause: {topic: water}}
    - "${read_clause}"
  policy/assessor:
    - We pay 750 dollars, which is 900 less the excess.
  payments:
    - call: {send_payment: {customer: Corner Cafe, amount: 750}}
    - "${send_payment}"
