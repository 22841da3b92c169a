"""Prints the line table of each code object in a large module, and Python's own decoding of it."""

import argparse
import base64
import json
import pathlib
import sys
import types


def print_line_table(code: types.CodeType) -> None:
    description = {
        "Name": code.co_name,
        "Minor": sys.version_info.minor,
        "FirstLine": code.co_firstlineno,
        "Table": base64.b64encode(code.co_linetable).decode(),
        "Ranges": [(start, end, line or 0) for start, end, line in code.co_lines()],
    }
    print(json.dumps(description))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            print_line_table(constant)


print_line_table(compile(pathlib.Path(argparse.__file__).read_bytes(), "argparse.py", "exec"))
