# The architect's replies expect the first design to be rejected, and the second accepted.
version: 1
agents:
  architect:
    - call:
        plan:
          steps: [{step: Requirements, status: in_progress}, {step: Design}, {step: Cost}, {step: Report}]
        delegate_to_requirements: {message: "${prompt}"}
    - call:
        plan:
          steps: [{step: Requirements, status: done}, {step: Design, status: in_progress}, {step: Cost}, {step: Report}]
        delegate_to_design: {message: Design it.}
    - call:
        delegate_to_design: {message: Revise it.}
    - call:
        delegate_to_cost: {message: Cost it.}
        plan:
          steps:
            - {step: Requirements, status: done}
            - {step: Design, status: done}
            - {step: Cost, status: in_progress}
            - {step: Report}
    - call:
        wait_for_tasks: {tasks: [t1]}
    - call:
        delegate_to_report: {message: Write it up.}
    - call:
        plan:
          steps:
            - {step: Requirements, status: done}
            - {step: Design, status: done}
            - {step: Cost, status: done}
            - {step: Report, status: done}
    - say: "The proposal is in ${delegate_to_report}. ${wait_for_tasks.t1.result}"

  requirements:
    - call:
        load_skill: {skill: gather-requirements}
    - call:
        ask_user: {question: "How many orders a day, at the peak?", schema: '{"type": "integer", "minimum": 1}'}
    - say: It must take ${ask_user} orders a day, and lose none.

  design:
    - when: \ADesign
      call:
        load_skill: {skill: web-service-design}
    - when: \ADesign
      say: Stateless servers and PostgreSQL, in 1 zone.
    - when: \ARevise
      call:
        load_skill: {skill: web-service-design, file: references/availability.md}
    - when: \ARevise
      say: Stateless servers and PostgreSQL, in 2 zones. ${load_skill}

  cost:
    - when: (?s)(?P<orders>\d+) orders.* (?P<zones>\d+) zone
      call:
        estimate: {orders_a_day: "${orders}", zones: "${zones}"}
    - say: ${estimate.servers} servers and ${estimate.databases} databases cost ${estimate.usd_a_month} dollars a month.

  report:
    - call:
        load_skill: {skill: write-proposal}
    - when: 'requirements ===\n(?P<needs>.*)\s+=== .* design ===\n(?P<design>.*)\s+=== .* cost ===\n(?P<cost>.*)'
      call:
        write_file:
          path: report.md
          content: |
            # Proposal

            ## Requirements
            ${needs}

            ## Design
            ${design}

            ## Cost
            ${cost}
    - say: report.md
