"""Help in the user's words: options in groups, values by what they are, and examples at the end."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from demitasse.options import GROUPS


class Command(TyperCommand):
    def _record(self, parameter: Any, context: Any) -> tuple[str, str]:
        if parameter.param_type_name == "argument":
            return parameter.metavar or parameter.name.upper(), parameter.help
        flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
        word = "" if parameter.is_flag else parameter.metavar or parameter.opts[0].strip("-").upper()
        return f"{flags} {word}".strip(), parameter.get_help_record(context)[1]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments: list[Any] = [p for p in self.params if p.param_type_name == "argument"]
        names = [(self._record(argument, ctx)[0], argument.required) for argument in arguments]
        return [*(name if is_required else f"[{name}]" for name, is_required in names), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            groups[getattr(parameter, "rich_help_panel", None) or usual].append(self._record(parameter, ctx))
        for title in filter(groups.get, ("Arguments", "Options", *GROUPS)):
            with formatter.section(title):
                formatter.write_dl(groups[title], col_max=26)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Its lines are not wrapped, so that they can be copied."""
        if self.epilog:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in self.epilog.strip().splitlines()))
