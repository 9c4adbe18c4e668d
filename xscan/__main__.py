"""`python -m xscan`, the same as the `xscan` command."""

from xscan.cli import main

raise SystemExit(main())
