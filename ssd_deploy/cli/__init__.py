"""The command line. Each command imports what it needs when it runs, so that `--help` and errors are quick."""

import logging
import os
import sys
from typing import Annotated

import typer

from ssd_deploy.cli import count, deploy, measure, train
from ssd_deploy.errors import SSDError
from ssd_deploy.files import log
from ssd_deploy.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=count.GreedyBoxes)(count.count)
for command in (
    deploy.serve,
    train.train,
    train.fit_objects,
    measure.evaluate,
    deploy.calibrate,
    deploy.export,
    deploy.build_engine,
    measure.benchmark,
    measure.doctor,
    measure.check,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ssd-deploy {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Count any kind of object in a photo from a few example boxes."""


def main() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # A file name need not be valid in the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    # NumPy's own threads would only compete with the backend's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="ssd-deploy")
    except SSDError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = error.filename2 or error.filename
        sys.exit(f"error: {where}: {error.strerror}" if where else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory.")
