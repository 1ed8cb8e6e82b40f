"""Reads a run's Arrow files with pyarrow, checks them against the CSV files, and prints them as JSON."""

import csv
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.ipc


def from_csv(value):
    return value.removeprefix("'") if isinstance(value, str) else value


def from_arrow(value):
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


def load(folder, name):
    reader = pa.ipc.open_file(folder / f"{name}.arrow")
    table = reader.read_all()
    table.validate(full=True)
    text = pa.csv.read_csv(
        folder / f"{name}.csv",
        parse_options=pa.csv.ParseOptions(newlines_in_values=True),
        convert_options=pa.csv.ConvertOptions(
            column_types=table.schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    assert text.column_names == table.column_names
    with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        assert len(list(csv.reader(file))) == table.num_rows + 1
    columns = {}
    for field in table.schema:
        exact, other = table[field.name], text[field.name]
        if pa.types.is_timestamp(field.type):
            exact, other = exact.cast(pa.int64()), other.cast(pa.int64())
        # By repr, since NaN is not equal to itself.
        want = repr([from_arrow(value) for value in exact.to_pylist()])
        assert repr([from_csv(value) for value in other.to_pylist()]) == want, field.name
        columns[f"{name}.{field.name}"] = f"{field.type} {exact.to_pylist()[:20]!r}"
    return columns | {name: f"{table.num_rows} rows, {reader.num_record_batches} batches"}


run = Path(sys.argv[1])
print(json.dumps(load(run, "nodes") | load(run, "steps") | load(run, "samples")))
