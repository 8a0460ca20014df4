import crewai
import effects
from crewai import LLM, Agent, Crew, Flow, Process, Task
from crewai.flow import listen, start
from crewai.tools import tool
from pydantic import BaseModel

TO_WORKER = [
    {"call": {"delegate_work_to_coworker": {"task": "Do it.", "context": "", "coworker": "worker"}}},
    "${delegate_to_worker}",
]
STREAMS = tuple(map(int, crewai.__version__.split(".")[:2])) >= (1, 15)  # older ones lose a stream's tool calls

tools = [tool(function) for function in effects.TOOLS]


def make_clerk(role="Clerk", tools=tools):
    llm = LLM(model="openai/gpt-4o", stream=STREAMS)
    return Agent(role=role, goal="Help.", backstory=effects.instructions(), llm=llm, tools=tools, cache=False)


def crew_of(agent, **options):
    task = Task(description="{request}", expected_output="An answer.", agent=agent, **options)
    return Crew(agents=[agent], tasks=[task], cache=False)


clerk = make_clerk()
team = Crew(
    agents=[make_clerk("worker")],
    tasks=[Task(description="{request}", expected_output="An answer.")],
    manager_agent=make_clerk("boss", tools=[]),
    process=Process.hierarchical,
)
asker = crew_of(make_clerk(), human_input=True)
guarded = crew_of(make_clerk(), guardrail=lambda output: (True, output.raw.replace("4711", "a secret")))


class Request(BaseModel):
    request: str = ""


class Mailing(Flow[Request]):
    @start()
    def mail(self):
        effects.mail()

    @listen(mail)
    def work(self):
        return crew_of(make_clerk()).kickoff({"request": self.state.request})


mailer = Mailing


class Notes(Request):
    notes: list[str] = []


class Keeping(Flow[Notes]):
    @start()
    def work(self):
        @tool
        def note(what: str) -> str:
            """Keep a note."""
            self.state.notes.append(what)
            return "noted"

        @tool
        def recall() -> str:
            """Read the notes."""
            return ",".join(self.state.notes)

        return crew_of(make_clerk(tools=[note, recall, *tools])).kickoff({"request": self.state.request})


keeper = Keeping()


class Caller(Request):
    user_id: str = ""
    session_id: str = ""
    tier: int = 0


cashiers = [tool(function) for function in effects.CASHIERS]


class Cashier(Flow[Caller]):
    @start()
    def work(self):
        @tool
        def whoami() -> str:
            """Look at the caller."""
            return effects.seen(self.state.user_id, self.state.session_id, self.state.tier or None)

        return make_clerk(tools=[whoami, *cashiers]).kickoff(self.state.request)


def make_cashier():
    return Cashier()
