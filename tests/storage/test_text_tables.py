"""Tables as people save them."""

import csv
import gzip
import io
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from bigmix import BigmixError, limits
from bigmix.jobs import spec
from bigmix.jobs.inputs import with_whole_names
from bigmix.schema import BLANK_WORDS, FAULT, NUMBERS, RESPELLED
from bigmix.storage.inputs.names import rejoined
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.inputs.text import rows as text_rows
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.table import TextTable
from bigmix.storage.location import Location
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
    "a legend": "a,b\n" + PLAIN + "\nLegend\na: metres, rounded\nb: 1 = low, 2 = high, 3 = unknown\n",
    "a key above tabs": "Station\tOslo\nshop\ta\tb\n" + rows("s{i}\t{a}\t{b}"),
    "a line for Excel": "sep=;\na;b\n" + rows("{a};{b}"),
    "a separator after each row": "a,b\n" + rows("{a},{b},"),
    "a separator after the header": "a,b,\n" + PLAIN,
    "double spacing": "a,b\r\r\n" + rows("{a},{b}\r\r"),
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
    "line 32 opens a quote": "a,b,note\n" + rows("{a},{b},x") + '1,2,"oops\n' + rows("{a},{b},x"),
    "line 2 opens a quote": 'a,b,note\n1,2,"oops\n' + rows('{a},{b},"x"'),
    "line 33": "a,b\n" + PLAIN + "\n7\n",
    "'pending'": "a,b\nx,\ny,pending\n" + rows("s{i},{b}"),
    "'offline'": "a, b\noffline,offline\n" + PLAIN,
    "'off'": "a,b\noff,off,\n" + rows("{a},{b},"),
    "'broken'": "depth of the lake at noon\nbroken\n" + rows("{a}"),
    "look like data": "a,b\n" + PLAIN + "\nshop,a,b\n" + rows("s{i},{a},{b}"),
    "both look like": "Station,Oslo\nHeight,12\n\na,b\n" + rows("s{i},{b}"),
    "may hold units": "a,note,b\ndegC,,hPa\n" + rows("{a},x,{b}"),
    "no line looks like a header": rows("{a} {b} C {i}"),
    "columns": "a b\n" + rows("{a} {b}") + "7\n" + rows("{a} {b}"),
}


@pytest.mark.slow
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


@pytest.mark.slow
def test_names_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "in.csv").write_text("Größe,b\n" + PLAIN, "utf-8")
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = [sys.executable, "-m", "bigmix", *THE_FIT.split(), "in.csv"]
    assert subprocess.run(line, env=env, cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.slow
def test_an_index_with_no_name_is_no_feature(reads_right, summary):
    Path("in.csv").write_text(",a,b\n" + rows("{i},{a},{b}"))
    reads_right("in.csv", VALUES)
    summary("ingest in.csv -o in.zarr")
    reads_right("in.zarr", VALUES)


def test_decimal_commas_between_spaces(reads_right):
    Path("in.txt").write_text("a b\n" + rows("{a},5 {b},5"))
    reads_right("in.txt --decimal ,", VALUES + 0.5)


def table_of(folder, *texts, **options):
    files = [folder / f"{i}.csv" for i in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode())
    return TextTable([Location.of(file) for file in files], CsvOptions(**options))


def values_of(table):
    return pa.Table.from_batches(batch.values for batch in table.batches(table.names))


def cells_of(table):
    return pa.Table.from_batches(batch.cells for batch in table.batches(table.names))


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(text_rows, "_MOST_BLOCK", 120)
        monkeypatch.setattr(text_rows, "_LAST_LINES", 4)


AWKWARD = ['12"', 'say "hi"', '"', "a,b;c", "two\nlines", "x\r\n\r\ny", "NA", "007", "1.10", "0x1F", "ö", ""]


@pytest.mark.slow
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("seed", range(12))
def test_every_cell_that_a_writer_wrote_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    written = []
    for i in range(80):
        words = [rng.choice(AWKWARD) if rng.random() < 0.15 else "plain" for _ in range(2)]
        written.append(["", "", ""] if rng.random() < 0.1 else [words[0], str(i + 0.5), words[1]])
    text = io.StringIO(newline="")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=",;\t|"[seed % 4], quoting=quoting)
    writer.writerow(["id", "x", "note"])
    for row in written:
        writer.writerow(row)
        text.write("\r\n" if rng.random() < 0.05 else "")
    table = table_of(tmp_path, text.getvalue())
    assert [[cell or "" for cell in row.values()] for row in cells_of(table).to_pylist()] == written
    assert values_of(table)["x"].to_pylist() == [float(row[1]) if row[1] else None for row in written]


@pytest.mark.usefixtures("blocks")
def test_a_fault_names_its_line(tmp_path):
    lines = ["A title", "", "note,x", '"two', 'lines",1', "", *["a,1.5"] * 90, "a,oops", *["a,2"] * 40]
    fault = table_of(tmp_path, "\n".join(lines)).attributes["x"][FAULT]
    assert f"'oops' (line {lines.index('a,oops') + 1} of" in fault


@pytest.mark.slow
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("decimal", "thousands"), [(".", ""), (",", ""), (".", ","), (",", "."), (",", " "), (".", "'")]
)
@pytest.mark.parametrize("separator", ",;\t")
def test_numbers_in_the_style_of_any_country(tmp_path, rng, decimal, thousands, separator):
    frame = pd.DataFrame({"x": np.round(rng.normal(0, 3000, 40), 2), "n": np.sort(rng.integers(0, 5000, 40))})
    marks = str.maketrans({".": decimal, ",": thousands})
    text = frame.assign(x=frame.x.map("{:,.2f}".format), n=frame.n.map("{:,}".format))
    text = text.map(lambda cell: cell.translate(marks)).to_csv(sep=separator, index=False)
    if (decimal, thousands) == (",", ".") and separator != ";":  # Only `x` says that 1.200 is no fraction.
        assert "--thousands" in table_of(tmp_path, text).attributes["n"][FAULT]
        table = table_of(tmp_path, text, thousands=".")
    else:
        table = table_of(tmp_path, text)
    pd.testing.assert_frame_equal(values_of(table).to_pandas(), frame)


@pytest.mark.parametrize(
    ("texts", "options", "remedy", "expected"),
    [
        (["k;x\na;1,200\nb;3\n"], {}, {"decimal": ","}, [1.2, 3]),
        (["k;x\na;1,200\nb;3\n"], {}, {"thousands": ","}, [1200, 3]),
        (["k;x\na;1.200\nb;3\n"], {}, {"decimal": "."}, [1.2, 3]),
        (["k,x\na,1.200\nb,3\n"], {"decimal": ","}, {"thousands": "."}, [1200, 3]),
        (['k,x\n0.5,"1,2"\n0.5,3\n'], {}, {"decimal": ","}, [1.2, 3]),
        (["k,x\na,1.200\n", "k;x\nb;3,5\n"], {}, {"thousands": "."}, [1200, 3.5]),
    ],
)
def test_a_mark_that_may_be_either_is_not_guessed(tmp_path, texts, options, remedy, expected):
    assert "--decimal or --thousands" in table_of(tmp_path, *texts, **options).attributes["x"][FAULT]
    assert values_of(table_of(tmp_path, *texts, **remedy))["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "values", "attributes"),
    [
        (["7", "-8", str(2**63 - 1)], [7, -8, 2**63 - 1], {}),
        (["7", "NA", ""], [7.0, None, None], {}),
        (["0.1", "0.30000000000000004", "-inf"], [0.1, 0.1 + 0.2, -np.inf], {RESPELLED: "-inf"}),
        (["007", "7", "NA"], ["007", "7", None], {NUMBERS: 1}),
        (["1", str(2**63)], ["1", str(2**63)], {NUMBERS: 1}),
        ([str(2**53 + 1), ""], [str(2**53 + 1), None], {NUMBERS: 1}),
        (["1.1", "1.10"], [1.1, 1.1], {RESPELLED: "1.10"}),
        (["2000", "2E3"], [2000.0, 2000.0], {RESPELLED: "2E3"}),
        (["7", "+7"], [7, 7], {RESPELLED: "+7"}),
        (["0.1", "0.10000000000000001"], [0.1, 0.1], {RESPELLED: "0.10000000000000001"}),
        (["31", "0x1F"], ["31", "0x1F"], {}),
        (["10.0.0.1", "10.0.0.2"], ["10.0.0.1", "10.0.0.2"], {}),
        (["ZA", "NA", "null", "None", ""], ["ZA", "NA", "null", "None", None], {BLANK_WORDS: "NA\tnull"}),
        (["True", "FALSE"], [1, 0], {RESPELLED: "True"}),
        (["True", ""], [1.0, None], {RESPELLED: "True"}),
        (["+007", "007"], ["007", "007"], {NUMBERS: 1, RESPELLED: "+007"}),
    ],
)
def test_a_value_never_hides_what_its_cell_was(tmp_path, cells, values, attributes):
    table = table_of(tmp_path, "id,x\n" + "".join(f"{cell},1\n" for cell in cells))
    assert values_of(table)["id"].combine_chunks().equals(pa.array(values))
    assert cells_of(table)["id"].to_pylist() == [cell or None for cell in cells]
    assert table.attributes["id"] == attributes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n\n2\n  \n3\n\n", [1, None, 2, None, 3, None]),
        ("x\n1\n\n2\n\nSource: the till\n", [1, None, 2]),
        ("x,y\n1,1\n\n,\n2,1\n,\n\n", [1, None, 2, None]),
        ("k,x\na,1\nb,2\n\nNew York,\n", [1, 2, None]),
        ("k,x\nUS: east,1\nb,2\n\nUS: west,\n", [1, 2, None]),
        ("k,x\na,1\nb,2\n,\nSource: the till,\n", [1, 2]),
        ("k,x\n# 4,1\nb,2\n", [1, 2]),
        ("k,x\nTotal nitrogen,4\nb,2\nTotal nitrogen,3\n", [4, 2, 3]),
        ("k,x\naverage,4\ngood,2\naverage,3\n", [4, 2, 3]),
        ("k,x\n" + "a,1\n" * 12 + "a,12\n", [1] * 12 + [12]),
        ("Station,Oslo\n\ndate,x\n2024-01-01,1\n2024-01-02,2\n", [1, 2]),
    ],
)
def test_which_lines_are_rows(tmp_path, text, expected):
    assert values_of(table_of(tmp_path, text))["x"].to_pylist() == expected


@pytest.mark.slow
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("label", ["Subtotal", "region {} total"])
def test_subtotals_go_only_if_all_of_them_add_up(tmp_path, rng, label):
    groups = [rng.integers(1, 9000, rng.integers(1, 20)) for _ in range(6)]
    lines = ["shop;x"]
    for i, group in enumerate(groups):
        lines += [*(f"s;{value},5" for value in group), f"{label.format(i)};{group.sum() + len(group) / 2}"]
    values = np.concatenate(groups) + 0.5
    text = "\n".join([*lines, f"Grand total;{values.sum()}"]).replace(".", ",")
    assert values_of(table_of(tmp_path, text))["x"].to_pylist() == values.tolist()
    with pytest.raises(BigmixError, match=r"total' \(line \d+"):
        table_of(tmp_path, text.replace("\ns;", "\ns;9", 1))


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        ("Lee,0,0 Wong,0,0 Sum,0,0 Chan,1,2", 4),
        ("Lee,0,0 Wong,0,0 Sum,0,0", 4),
        ("Shell,1,2 Total,1,2 Eni,4,4", 3),
        ("Shell,1,0 BP,0,2 Total,1,2", 4),
        ("Shell,1,2 BP,2,3 Total,3,5 Eni,7,1", 4),
        ("Shell,1,2 BP,2,3 Total,3,9", 4),
    ],
)
def test_a_row_that_may_add_up_by_chance_is_never_dropped(tmp_path, lines, line):
    text = "\n".join(["id,x,y", *lines.split()])
    with pytest.raises(BigmixError, match=f"line {line} .*--text-columns"):
        table_of(tmp_path, text)
    ids = values_of(table_of(tmp_path, text, text_columns=["id"]))["id"].to_pylist()
    assert ids == [row.split(",")[0] for row in lines.split()]


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ('id,x\n" a",1\n"a ",2\na,3\n" ",4\n', [" a", "a ", "a", " "]),
        ('id x\n" a" 1\n"a\t" 2\na 3\n', [" a", "a\t", "a"]),
        ('x, id\n1, " a" \n2, b\n3, "c,""d"\n', [" a", "b", 'c,"d']),
        ('id,x\n" 7",1\n7,2\n', [" 7", "7"]),
        ("id,x\n a,1\na ,2\na,3\n", [" a", "a ", "a"]),
        ("x, id\n1, a\n22, bb\n", ["a", "bb"]),
        ("id  | x\na   | 1\nbbb | 2\n", ["a", "bbb"]),
        (" id,x\n  a,1\nbbb,2\n", ["a", "bbb"]),
        ("x,   id\n1,   a\n222, a\n3,   bb\n", ["a", "a", "bb"]),
        ("id,x\n 7,1\n7 ,2\n", ["7", "7"]),
    ],
)
def test_only_the_spaces_of_a_layout_are_dropped(tmp_path, text, ids):
    header, body = text.split("\n", 1)
    table = table_of(tmp_path, f"{header}\n{body * 20}")
    assert cells_of(table)["id"].to_pylist() == ids * 20
    if "7" not in ids:
        assert values_of(table)["id"].to_pylist() == ids * 20


@pytest.mark.slow
@pytest.mark.parametrize("ids", [["1.10", "1.1"], ["TRUE", "true"], ["+007", "007"], [" 7", "7"]])
def test_ingested_ids_do_not_merge_in_silence(command, summary, ids):
    Path("in.csv").write_text("id,x\n" + "".join(f'"{ids[i % 2]}",{a}\n' for i, a in enumerate(VALUES[:, 0])))
    summary("ingest in.csv -o numbers.zarr")
    summary("fit mixture -k 1 -o plain.nc numbers.zarr --variables x")
    for line in (
        f"{THE_FIT} numbers.zarr --by id",
        "fit hmm -k 1 -o m.nc numbers.zarr --sequence id",
        "score plain.nc numbers.zarr -o out.parquet --keep id",
    ):
        code, _, err = command(f"{line} --variables x")
        assert (code, "--text-columns" in err) == (2, True), err
    summary("ingest in.csv -o text.zarr --text-columns id")
    assert xr.open_zarr("text.zarr").id.values.tolist() == ids * 15


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# id,x\n1,3\n2,4\n", {"id": [1, 2], "x": [3, 4]}),
        ('"id","x"\n"1","a",3\n"2","b",4\n', {"column_0": [1, 2], "id": ["a", "b"], "x": [3, 4]}),
    ],
)
def test_the_headers_of_numpy_and_r(tmp_path, separator, text, expected):
    assert values_of(table_of(tmp_path, text.replace(",", separator))).to_pydict() == expected


def test_a_decimal_comma_makes_no_row_names(tmp_path):
    with pytest.raises(BigmixError):
        table_of(tmp_path, "id,x\na,1,5\nb,2,5\n")


def test_a_category_named_total_can_be_declared(tmp_path):
    text = "Eclipse,x\npartial,1\ntotal,5\nannular,2\ntotal,4\n"
    with pytest.raises(BigmixError, match="--text-columns"):
        table_of(tmp_path, text)
    assert values_of(table_of(tmp_path, text, text_columns=["eclipse"]))["x"].to_pylist() == [1, 5, 2, 4]


@pytest.mark.parametrize(
    ("second", "header_line", "units"),
    [
        (",[m/s],(degrees)", None, ["m/s", "degrees"]),
        (",m s-1,°C", 1, ["m s-1", "°C"]),
        ("units,kWh,-", 1, ["kWh", None]),
        (",offline,offline", 1, None),
        ("a,m,m", 1, None),
        (",(null),(null)", 1, None),
    ],
)
def test_units_or_a_row_with_words(tmp_path, second, header_line, units):
    table = table_of(tmp_path, f"site,a,b\n{second}\n" + rows("s,{a},{b}"), header_line=header_line)
    if units:
        assert [table.attributes[name].get("units") for name in "ab"] == units
    else:
        assert "line 2" in table.attributes["a"][FAULT]
    assert len(values_of(table)) == (30 if units else 31)


def test_files_in_other_units_are_refused(tmp_path):
    with pytest.raises(BigmixError, match="'ft'.*'m'"):
        table_of(tmp_path, "a,b\n[m],[s]\n" + PLAIN, "a,b\n[ft],[s]\n" + PLAIN)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "Asia/Kolkata", "Europe/Paris", "America/Santiago"])
def test_times_keep_their_instants_and_their_clocks(tmp_path, zone):
    times = pd.bdate_range("2024-02-05", "2024-11-20", tz=zone)
    read = values_of(table_of(tmp_path, pd.DataFrame({"time": times, "x": 1}).to_csv(index=False)))["time"].to_pandas()
    assert list(read) == list(times)
    assert list(read.dt.tz_localize(None)) == list(times.tz_localize(None))


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%Y-%m-%dT%H:%M:%S.%f"])
@pytest.mark.parametrize("start", ["2024-05-01 00:00", "2024-12-11 15:30"])
def test_forms_of_times(tmp_path, form, start):
    times = pd.date_range(start, periods=40, freq="29h")
    text = pd.DataFrame({"time": times, "x": 1}).to_csv(index=False, date_format=form)
    assert values_of(table_of(tmp_path, text))["time"].to_pylist() == list(times)


@pytest.mark.parametrize(
    ("odd", "words"), [("2024-01-03 10:00+02:00", "some with an offset"), ("now", "'now' (line 4"), ("2024", "line 4")]
)
def test_doubtful_times(tmp_path, odd, words):
    table = table_of(tmp_path, f"time,x\n2024-01-01 10:00,1\n2024-01-02 10:00,1\n{odd},1\n2024-01-04 10:00,1\n")
    assert words in table.attributes["time"][FAULT]


def test_digits_are_dates_only_by_their_format_or_their_role(tmp_path):
    text = "day,x\n20240131,202411\n20240201,202412\n"
    days = list(pd.to_datetime(["2024-01-31", "2024-02-01"]))
    assert values_of(table_of(tmp_path, text, date_format="%Y%m%d")).to_pydict() == {"day": days, "x": [202411, 202412]}
    table = table_of(tmp_path, text)
    assert values_of(table)["day"].to_pylist() == [20240131, 20240201]
    (batch,) = table.batches(table.names)
    assert table.as_times("day", batch.cells["day"]).to_pylist() == days
    assert table.as_times("x", batch.cells["x"]).to_pylist() == [202411, 202412]


def test_ingest_stores_the_units(summary):
    Path("in.csv").write_text("a,b\n[degrees],[m]\n" + PLAIN)
    summary("ingest in.csv -o out.zarr")
    assert xr.open_zarr("out.zarr").a.attrs["units"] == "degrees"


def test_the_limit_counts_text_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CSV_BYTES", limits.CSV_BYTES._replace(most=10_000))
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"no table\xff" * 2000))
    with pytest.raises(BigmixError, match="ingest"):
        open_input(tmp_path / "in.csv.gz")


def test_a_compressed_file_that_is_cut_short_is_refused(command):
    Path("in.csv.gz").write_bytes(gzip.compress(("a,b\n" + PLAIN).encode())[:-12])
    code, _, err = command("ingest in.csv.gz -o out.zarr")
    assert (code, "decompress" in err) == (2, True), err


@pytest.mark.parametrize(
    ("pieces", "columns", "expected"),
    [
        (["Temp", "C", "x"], ["Temp, C", "x"], ["Temp, C", "x"]),
        (["x", "a", "b", "c"], ["a,b", "a, b, c", "x"], ["x", "a, b, c"]),
        (["a", "b"], ["a", "b", "a,b"], ["a", "b"]),
        (["a", "b"], ["a", "a,b"], ["a,b"]),
        (["a", "typo"], ["a", "a,b"], ["a", "typo"]),
    ],
)
def test_a_name_that_a_flag_cut_apart_is_joined_again(pieces, columns, expected):
    assert rejoined(pieces, columns) == expected


def test_names_with_commas_in_a_job():
    values = {"input": "i", "model": "m", "variables": "Temp, C,x", "units": "Temp, C=degC,x=m"}
    job = spec.checked(spec.Job, values | {"score": {"output": "o", "keep": "Site, town"}})
    job = with_whole_names(job, ["Site, town", "Temp, C", "x"])
    assert (job.variables, job.score.keep) == (["Temp, C", "x"], ["Site, town"])
    assert job.units == {"Temp, C": "degC", "x": "m"}
