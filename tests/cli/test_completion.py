"""Shell completion: what is offered, and what real shells make of it."""

import contextlib
import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from support import REPOSITORY
from support.commands_on_path import ENVIRONMENT

from hlo_opt.cli import diff, reduce, run
from hlo_opt.cli.opt import command as opt

COMMANDS = {"hlo-opt": opt.command, "hlo-run": run.command, "hlo-diff": diff.command}
COMMANDS["hlo-reduce"] = reduce.command


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("hlo-opt --pas", "--passes"),
        ("hlo-opt --passes=d", "dce deschedule"),
        ("hlo-opt --passes cse,sch", "cse,schedule"),
        ("hlo-opt --passes=schedule:e", "effort="),
        ("hlo-opt --passes=cse:", "layout-sensitive=true layout-sensitive=false"),
        ("hlo-opt --passes=dce,schedule:effort=2:algorithm=l", "list"),
        ("hlo-opt --passes=cse:layout-sensitive=", "true false"),
        ("hlo-opt --passes=cse:layout-sensitive=true,tu", "true,tuple-simplifier"),
        ("hlo-opt --passes=schedule:effort=3", ""),
        ("hlo-opt --limit=", ""),
        ("hlo-opt --style=s", "short"),
        ("hlo-opt --passes=unknown:", ""),
        ("hlo-opt --passes=schedule:from=", "<file>"),
        ("hlo-opt --emit=cost-", "cost-json cost-csv"),
        ("hlo-opt --emit=html=", "<file>"),
        ("hlo-opt --style ", "default short canonical"),
        ("hlo-opt --device=h", "h100 h200"),
        ("hlo-opt --device=./", "<file>"),
        ("hlo-opt --output-dir=", "<dir>"),
        ("hlo-opt --list-passes --platform=cpu --passes=schedule:from=missing -o ", "<file>"),
        ("hlo-run --m", "--max-iterations"),
        ("hlo-run in.hlo --input=", "<file>"),
        ("hlo-run in.hlo --backend=", "interpreter xla"),
        ("hlo-reduce in.hlo --s", "--seed --save-inputs"),
        ("hlo-reduce in.hlo --mismatch --test=", "<file>"),
        ("hlo-diff old.hlo ", "<file>"),
    ],
)
def test_offers(line, offers, monkeypatch, capsys):
    name = line.split()[0]
    monkeypatch.setenv(f"_{name}_COMPLETE".replace("-", "_").upper(), "bash_complete")
    words = re.findall(r"[=:]|[^=: ]+|(?<= )$", line)  # as bash splits them
    monkeypatch.setenv("COMP_WORDS", " ".join(words))
    monkeypatch.setenv("COMP_CWORD", str(len(words) - 1))
    with pytest.raises(SystemExit):
        COMMANDS[name].start(name)
    printed = capsys.readouterr()
    replies = [reply.split(",", 1) for reply in printed.out.splitlines() if reply]
    found = [value if kind == "plain" else f"<{kind}>" for kind, value in replies]
    assert (found, printed.err) == (offers.split(), "")


# How each shell is started without its user's settings, and what stands in for those.
SHELLS = {
    "bash": ("--norc", ""),
    "zsh": ("-f", "bindkey -e; autoload compinit; compinit -u -D"),
    "fish": ("--no-config", ""),
}
# What is typed, and what the Tab key makes of it.
EVERYWHERE = {
    "--passes=sch\t": "--passes=schedule",
    "--passes schedule:alg\tli\t": "--passes schedule:algorithm=list",
    "--style=sh\t": "--style=short",
    "--emit=cost-j\t": "--emit=cost-json",
    "--device=a1\t": "--device=a100",
    "-o rep\t": "-o report.html",
    "mod\t": "model.hlo",
}
LISTS = {"--passes=cse,sch\t": "--passes=cse,schedule"}
PATHS = {"--emit=html=rep\t": "--emit=html=report.html"}
KEYS = {"bash": EVERYWHERE | LISTS | PATHS, "zsh": EVERYWHERE | LISTS, "fish": EVERYWHERE}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "report.html").touch()
    (tmp_path / "model.hlo").touch()
    flag, setup = SHELLS[shell]
    manual = (REPOSITORY / "docs" / "cli.md").read_text()
    setup += "\n" + re.search(rf"`([^`]*={shell}_source.*)`", manual)[1].replace(r"\|", "|")
    ours, theirs = pty.openpty()
    environment = {**ENVIRONMENT, "HOME": str(tmp_path), "TERM": "xterm"}
    environment.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    process = subprocess.Popen(
        [shell, flag, "-i"], cwd=tmp_path, env=environment, preexec_fn=lambda: os.login_tty(theirs)
    )
    os.close(theirs)
    typed, completed = "".join(KEYS[shell]), " ".join(KEYS[shell].values())
    # Ctrl-A goes to the start of the line, to have it saved instead of run.
    os.write(ours, f"{setup}\nhlo-opt {typed}>line.txt; exit\x01echo \n".encode())
    with contextlib.suppress(OSError):  # as the shell leaves
        while select.select([ours], [], [], 60)[0] and os.read(ours, 4096):
            pass
    os.close(ours)  # which hangs up on a shell that is stuck
    process.wait()
    assert (tmp_path / "line.txt").read_text() == f"hlo-opt {completed}\n"
