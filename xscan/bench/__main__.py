"""`python -m xscan.bench`, the same as `xscan bench`."""

import argparse

from xscan.bench import add_arguments, run

parser = argparse.ArgumentParser(prog="python -m xscan.bench")
add_arguments(parser)
raise SystemExit(run(parser.parse_args()))
