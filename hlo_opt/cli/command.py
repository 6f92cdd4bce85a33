"""What the three commands share: help in groups, `--version`, and shell completion."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

FILE = click.Path(readable=False)  # the code that opens it says what is wrong with it
FOLDER = click.Path(readable=False, file_okay=False)
COUNT = click.IntRange(min=1)


def option(names: str, metavar: str | None, help: str, **settings: Any) -> click.Option:
    """`names` has its spellings, then perhaps the name of the command's parameter."""
    return click.Option(names.split(), metavar=metavar, help=help, **settings)


def flag(names: str, help: str, **settings: Any) -> click.Option:
    return option(names, None, help, is_flag=True, **settings)


NO_VERIFY = flag("--no-verify", "Skip the shape checks.")


class Command(click.Command):
    """The docstring of `run` heads the help."""

    def __init__(
        self,
        run: Callable[..., None],
        arguments: Sequence[click.Argument],
        groups: Mapping[str, Sequence[click.Option]],
        examples: Sequence[str],
    ) -> None:
        super().__init__(
            None,
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
            callback=run,
            params=[*arguments, *(member for group in groups.values() for member in group)],
            help=run.__doc__,
        )
        click.version_option(package_name="hlo-opt", message="%(prog)s %(version)s")(self)
        self.groups = groups
        self.examples = examples

    def start(self, name: str) -> None:
        if f"_{name}_COMPLETE".replace("-", "_").upper() in os.environ:
            from hlo_opt.cli.completion import register_shells

            register_shells()
        self.main(prog_name=name)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [member for group in self.groups.values() for member in group]
        others = [
            p for p in self.get_params(ctx) if isinstance(p, click.Option) and p not in grouped
        ]
        for title, group in {**self.groups, "Other": others}.items():
            with formatter.section(title):
                formatter.write_dl([row for one in group if (row := one.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {example}\n" for example in self.examples))
