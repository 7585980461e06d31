import sys

from odin_fast.cli import main

sys.exit(main())
