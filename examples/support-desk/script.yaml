# What the scripted model says for each agent. ${...} is filled in from the prompt and from what the
# tools really return. It knows two kinds of message: a refund, and any other question about an order.
version: 1
agents:
  triage:
    - when: &refund (?is)^(?=.*refund).*?\b(?P<order>[a-z]\d{3})\b
      call:
        delegate_to_orders: {message: "Look up order ${order}."}
        delegate_to_policy: {message: "Can order ${order} be refunded?"}
    - when: *refund
      call: transfer_to_refunds
    - when: &question (?is)^(?!.*refund).*?\b(?P<order>[a-z]\d{3})\b
      call:
        delegate_to_orders: {message: "Look up order ${order}."}
    - when: *question
      call: transfer_to_writer
    - say: Which order is this about? Try A123, A124 or B200.

  orders:
    - when: &order (?i)\b(?P<order>[a-z]\d{3})\b
      call:
        find_order: {order_id: "${order}"}
    - say: Order ${find_order.id} (${find_order.items}) ${find_order.delivery}.
      otherwise: There is no such order.

  policy:
    - when: *order
      call:
        check_refund: {order_id: "${order}"}
    - say: "Allowed: ${check_refund.allowed}, as ${check_refund.reason}."
      otherwise: There is no such order.

  refunds:
    - when: *order
      call:
        issue_refund: {order_id: "${order}", reason: "${prompt}"}
    - call: transfer_to_writer

  writer:
    - when: *order
      call:
        customer_name: {order_id: "${order}"}
    - when: *refund
      say: Hello ${customer_name}. ${delegate_to_orders} ${issue_refund}
      otherwise: &unknown Sorry, we have no order ${order}.
    - when: *question
      say: Hello ${customer_name}. ${delegate_to_orders}
      otherwise: *unknown
    - after: customer_name
      say: This script knows only the first message of a session. Start a new chat, or use a real model.
