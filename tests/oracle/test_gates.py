"""The gates, on what JAX really dumps."""

from support import REPOSITORY, TESTDATA, hlo_opt_command


def test_the_recipe_in_the_docs(jaxlib, tmp_path):
    script = (TESTDATA / "gates" / "train.py").read_text()
    assert script in (REPOSITORY / "docs" / "ci.md").read_text()
    decode = "        y = h @"
    additions = {
        "matmul": "        h = h @ (h.T @ h)\n",
        "sharding": "        h = jax.lax.with_sharding_constraint(h, everywhere)\n",
    }
    scripts = {name: script.replace(decode, line + decode) for name, line in additions.items()}
    scripts |= {"donation": script.replace(", donate_argnums=0", ""), "original": script}
    for name, text in scripts.items():
        (tmp_path / f"{name}.py").write_text(text)
    # One process compiles all four, and the dump numbers them.
    program = """
import jax, os, runpy
os.chdir(folder)
os.environ["XLA_FLAGS"] = "--xla_dump_to=dump --xla_force_host_platform_device_count=4"
jax.config.update("jax_platforms", "cpu")
result = [bool(runpy.run_path(f"{name}.py")) for name in names]
"""
    jaxlib.run(program, folder=str(tmp_path), names=list(scripts))
    dumps = sorted(tmp_path.glob("dump/*.jit_train_step.cpu_after_optimizations.txt"))
    stems = dict(zip(scripts, [path.name.partition(".")[0] for path in dumps], strict=True))

    def gate(name, *more):
        arguments = "dump", f"--module={stems[name]}.*", "--baseline=step.json", *more
        return hlo_opt_command(*arguments, cwd=tmp_path)

    assert gate("original", "--update").returncode == gate("original").returncode == 0
    for name, clues in {
        "matmul": ["matmul_flops grew", "+805 M  fusion", "matmul.py:15"],
        "sharding": ["count.all-gather grew", "all-gather f32[1024,512] in encoder"],
        "donation": ["a donation was lost", "params['encoder']"],
    }.items():
        run = gate(name)
        assert run.returncode == 3
        assert all(clue in run.stderr for clue in clues), run.stderr
