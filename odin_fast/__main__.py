import sys

from odin_fast.cli import program

sys.exit(program())
