"""The package as users get it."""

import os
import shutil
import subprocess
import sys
import zipfile

from support import REPOSITORY, TESTDATA


def test_the_main_job_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in "hlo_opt", "grammar":
        shutil.copytree(
            REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in "pyproject.toml", "README.md":
        shutil.copy(REPOSITORY / name, source)
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    expected = {p.relative_to(source).as_posix() for p in source.glob("*/**/*") if p.is_file()}
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        shipped = {name.replace("hlo_opt/grammar/", "grammar/") for name in wheel.namelist()}
    assert expected - shipped == set()

    # Without `site`, the editable install is out of sight, and only the wheel can answer.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), *libraries])}
    command = [sys.executable, "-S", "-m", "hlo_opt", "--passes=cse,schedule"]
    command.append(TESTDATA / "dumps" / "lstm.before.hlo")
    # Python started in a clone finds the clone first, so that has to work too.
    for folder in site, source:
        run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert "is_scheduled=true" in run.stdout, run.stderr

    # pytest finds the plugin by the wheel's entry point.
    test = f"def test_it(hlo):\n    hlo.check({str(command[-1])!r}, forbid='opcode=dot')\n"
    (tmp_path / "test_it.py").write_text(test)
    command = [sys.executable, "-S", "-m", "pytest", "test_it.py"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "'opcode=dot' is forbidden" in run.stdout, run.stdout + run.stderr
