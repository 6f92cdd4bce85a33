"""The files of --device, --assume, --baseline and --expect, as people have them."""

import gzip
import json
import re
from decimal import Decimal

import pytest
from support import TESTDATA, entry, hlo_opt_command

import hlo_opt
from hlo_opt.api.gates import difference_from_golden, read_baseline
from hlo_opt.api.reports import read_assumptions, read_device

# For each flag: its reader, a clean file, and a key of that file whose value is a number.
FILES = {
    "device": (
        read_device,
        '{\n"bytes_per_second": 3000000,\n"flops_per_second": {"bf16": 1200, "f32": 300}\n}',
        "bytes_per_second",
    ),
    "assume": (
        read_assumptions,
        f'{{\n"trip_counts": {{"w": 12}},\n"kernels": {{"größe": {{"flops": {10**23}}}}}\n}}',
        "flops",
    ),
    "baseline": (read_baseline, (TESTDATA / "gates" / "stored-0.1.json").read_text(), "flops"),
}
ENCODINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: f"{text}\n".replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
NUMBER = r"(?<=: )(\d+)"
SPELLINGS = {
    **ENCODINGS,
    "12.0": lambda text: re.sub(NUMBER, r"\1.0", text).encode(),
    "1e12": lambda text: re.sub(NUMBER, lambda n: f"{Decimal(n[1]).normalize():e}", text).encode(),
    "sorted, with tabs": lambda text: json.dumps(
        json.loads(text), sort_keys=True, indent="\t"
    ).encode(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "größe 模型.json"


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("flag", FILES)
def test_another_spelling_reads_like_the_clean_file(flag, spelling, path):
    read, text, _ = FILES[flag]
    path.write_bytes(text.encode())
    clean = read(str(path))
    path.write_bytes(SPELLINGS[spelling](text))
    assert path.read_bytes() != text.encode()
    assert read(str(path)) == clean


def refusal(flag, path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    with pytest.raises(hlo_opt.HloError) as caught:
        FILES[flag][0](str(path))
    assert caught.value.file == str(path)
    return caught.value


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "-1", '"12"', "true", "[1]", "{}"])
@pytest.mark.parametrize("flag", FILES)
def test_what_is_no_amount_is_refused_by_its_key(flag, value, path):
    _, text, key = FILES[flag]
    damaged = re.sub(rf'"{key}": \d+', f'"{key}": {value}', text, count=1)
    assert re.match(f"'{key}'.* must be a", refusal(flag, path, damaged).message)


@pytest.mark.parametrize("flag", FILES)
def test_a_damaged_file_is_refused(flag, path):
    _, text, key = FILES[flag]
    for data, message in [
        (text.replace(f'"{key}"', f'"{key[:-1]}"', 1), f"did you mean '{key}'"),
        (text.replace(f'"{key}"', f'"{key}": 1, "{key}"', 1), f"'{key}' is given twice"),
        (f"[{text}]", "must be a JSON object"),
        (gzip.compress(text.encode())[:-9], "truncated"),
        ("[" * 100_000, "too large"),
    ]:
        assert message in refusal(flag, path, data).message
    for data, message, line in [
        ("", "not JSON", 1),
        (text[:12], "truncated", 2),
        (f"// rates\n{text}", "not JSON", 1),
        (text.replace(",", ",,", 1), "not JSON", 2),
    ]:
        error = refusal(flag, path, data)
        assert (message in error.message, error.line) == (True, line)


def test_no_setting_is_lost_in_silence(path):
    assert (
        "both 'w' and '%w'" in refusal("assume", path, '{"trip_counts": {"w": 1, "%w": 2}}').message
    )
    mistyped = FILES["baseline"][1].replace("aliased_bytes", "alias_bytes")
    assert "did you mean 'aliased_bytes'" in refusal("baseline", path, mistyped).message


def test_a_baseline_may_have_the_keys_of_a_later_release(path):
    path.write_text(FILES["baseline"][1].replace("{", '{"input_bytes": 1,', 1))
    assert read_baseline(str(path)).metrics["count.dot"] == 2


OUTPUT = 'ENTRY e {\n  x = f32[] parameter(0), metadata={op_name="größe"}\n}\n\n'
GOLDEN_SPELLINGS = {
    **ENCODINGS,
    "trimmed": lambda text: text.rstrip().encode(),
    "blanks at the ends": lambda text: text.replace("\n", " \n").encode(),
}


@pytest.mark.parametrize("spelling", GOLDEN_SPELLINGS)
def test_a_golden_file_in_another_spelling(spelling, path):
    path.write_bytes(GOLDEN_SPELLINGS[spelling](OUTPUT))
    assert not difference_from_golden(str(path), OUTPUT.encode(), is_binary=False)
    error = difference_from_golden(str(path), OUTPUT.replace("ö", "o").encode(), is_binary=False)
    assert '+  x = f32[] parameter(0), metadata={op_name="große"}' in str(error)


@pytest.mark.parametrize("golden", ["", OUTPUT[:20], OUTPUT * 2, OUTPUT.replace("  x", "x")])
def test_a_golden_file_that_is_cut_or_longer_does_not_match(golden, path):
    path.write_bytes(golden.encode())
    assert difference_from_golden(str(path), OUTPUT.encode(), is_binary=False)


def test_assumptions_reach_every_figure_of_a_run(path):
    path.write_bytes(ENCODINGS["PowerShell"]('{"kernels": {"mine": {"flops": 7.77e2}}}'))
    text = entry('x = f32[4] parameter(0)\nk = f32[4] custom-call(x), custom_call_target="mine"')
    flags = f"--assume={path}", "--passes=cost", "--stats", "--emit=cost-json", "--limit=flops=777"
    run = hlo_opt_command(*flags, stdin=text)
    assert (run.returncode, json.loads(run.stdout)["totals"]["flops"]) == (0, 777)
    totals, _, _, row = run.stderr.splitlines()
    assert totals.startswith("test: 777 flops")
    assert row.split()[:4] == ["cost", "2", "2", "777"]
    mistyped = hlo_opt_command(
        flags[0], "--passes=cse", "--stats", stdin=text.replace("mine", "mind")
    )
    assert "--stats cannot tell the flops" in mistyped.stderr
