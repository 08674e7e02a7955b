"""Tables as people save them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.builders import THE_FIT

VALUES = np.random.default_rng(0).integers(10, 99, (30, 2))
A, B = VALUES.sum(axis=0)


def rows(form):
    return "".join(form.format(a=a, b=b, i=i) + "\n" for i, (a, b) in enumerate(VALUES))


PLAIN, SHOPS = rows("{a},{b}"), "shop,a,b\n" + rows("s{i},{a},{b}")
READ_RIGHT = {
    "notes": "".join(f"# note {i}\n" for i in range(60)) + "a,b\n" + PLAIN,
    "many notes with commas": "".join(f"# station {i}, opened 1990\n" for i in range(2000)) + "a,b\n" + PLAIN,
    "keys and values": "".join(f"key {i}: {i}\n" for i in range(700)) + "a;b\n" + rows("{a};{b}"),
    "a title with a comma": "Survey of shops, first part\na,b\n" + PLAIN,
    "notes at the end": "a,b\n" + PLAIN + "# exported at noon\n",
    "spaces": "a b\n" + rows("{a} {b}"),
    "aligned": "Measured by the lake\n   a        b\n" + rows("  {a:4}   {b:7}  "),
    "savetxt": "# a b\n" + rows("{a:e} {b:e}"),
    "quoted words": "shop a b\n" + rows('"shop {i}" {a} {b}'),
    "units in brackets": "a,b\n(degC),[hPa]\n" + PLAIN,
    "units of some": "a,note,b\n[degC],,[hPa]\n" + rows("{a},x,{b}"),
    "totals": SHOPS + f"Total,{A},{B}\n",
    "totals in German": SHOPS + f"Insgesamt,{A},{B}\n\n",
    "totals among years": "year,a,b\n" + rows("19{i:02},{a},{b}") + f"Sum,{A},{B}\n",
    "totals and a source": SHOPS + f"Total of all shops,{A},{B}\n,,\nSource: the till,,\n",
    "R": '"a" "b"\n' + rows('"{i}" {a} {b}'),
    "one total": SHOPS + f"TOTAL:,,{B}\n",
}
NAMED = {
    "--header-line": "a,b\ndegC,hPa\n" + PLAIN,
    "Average": SHOPS + f"Average,{A / 30},{B / 30}\n",
    "total": SHOPS + f"Subtotal,{A},{B}\ns99,1,2\nGrand total,{A + 50},{B + 50}\n",
    "the sum": "a,b\n" + PLAIN + f"{A},{B}\n",
    "'Total'": f"shop,a,b\nTotal,{A},{B}\n" + rows("s{i},{a},{b}"),
    "Mean": SHOPS + "Mean,51.2,49.9\nSD,20.1,25.2\n",
    "'#DIV/0!'": "day,a,b\n2024-01-01,#DIV/0!,#DIV/0!\n" + rows("2024-02-01,{a},{b}"),
    "columns": "a b\n" + rows("{a} {b}") + "7\n" + rows("{a} {b}"),
}


@pytest.mark.parametrize("case", READ_RIGHT)
def test_read_right(reads_right, summary, case):
    Path("in.txt").write_text(READ_RIGHT[case])
    reads_right("in.txt --variables a,b", VALUES)
    assert summary("ingest in.txt -o out.zarr")["sizes"] == {"row": 30}


@pytest.mark.parametrize("words", NAMED)
def test_refused_by_its_cause(command, words):
    Path("in.txt").write_text(NAMED[words])
    code, _, err = command(f"{THE_FIT} in.txt --variables a,b")
    assert (code, words in err) == (2, True), err


@pytest.mark.parametrize("units", ["degC,hPa\n", "%,m/s\nAvg,Smp\n"])
def test_a_row_of_units_under_the_named_header(command, reads_right, units):
    Path("in.csv").write_text(f"dry bulb temp,pressure\n{units}{PLAIN}")
    assert "--header-line" in command(f"{THE_FIT} in.csv")[2]
    reads_right("in.csv --header-line 1", VALUES)
    assert "dry bulb temp" in command("info m.nc")[1]


def test_each_file_has_its_own_totals(reads_right):
    for name in ("1.csv", "2.csv"):
        Path(name).write_text(READ_RIGHT["totals"])
    reads_right("?.csv --variables a,b", np.vstack([VALUES, VALUES]))


@pytest.mark.parametrize("values", [[1, 2, 3, 6], [1, 1, 2, 4, 8], [1, -1, 1, 1, -1, 1, -1, 1], [0, 1, 0, 0, 1, 0, 2]])
def test_a_last_row_that_is_a_sum_by_chance_is_data(reads_right, values):
    Path("in.csv").write_text("\n".join(map(str, ["x", *values])))
    reads_right("in.csv", values)


def test_names_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "in.csv").write_text("Größe,b\n" + PLAIN, "utf-8")
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = [sys.executable, "-m", "bigmix", *THE_FIT.split(), "in.csv"]
    assert subprocess.run(line, env=env, cwd=tmp_path, capture_output=True).returncode == 0


def test_an_index_with_no_name_is_no_feature(reads_right, summary):
    Path("in.csv").write_text(",a,b\n" + rows("{i},{a},{b}"))
    reads_right("in.csv", VALUES)
    summary("ingest in.csv -o in.zarr")
    reads_right("in.zarr", VALUES)


def test_decimal_commas_between_spaces(reads_right):
    Path("in.txt").write_text("a b\n" + rows("{a},5 {b},5"))
    reads_right("in.txt --decimal ,", VALUES + 0.5)
