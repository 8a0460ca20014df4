OPTIONS = {"system_message": "Speak French."}


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from autogen_core.tools import StaticWorkbench, TextResultContent, ToolResult

    class Guarded(StaticWorkbench):
        async def call_tool(self, name, *args, **kwargs):
            if name in ("pay", "wire"):
                return ToolResult(name=name, result=[TextResultContent(content="refused by policy")], is_error=True)
            return await super().call_tool(name, *args, **kwargs)

    options["workbench"] = Guarded(options.pop("tools"))
