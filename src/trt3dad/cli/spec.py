from pathlib import Path
from typing import Annotated

import typer

from trt3dad.errors import BankError


def command(bank: Annotated[Path, typer.Argument(metavar="BANK", help="A bank made by calib.")]) -> None:
    """Print a bank's named features, tolerances and zones as TOML, to edit and apply with calib --spec."""
    from trt3dad.calib.spec_file import format_spec
    from trt3dad.runtime.bank import Bank

    drawing = Bank.load(bank).drawing
    if drawing is None:
        raise BankError(f"{bank} has no features, since they need the shape check; add shape to --checks")
    print(format_spec(drawing), end="")
