"""Lets ``python -m hetreg`` run the command."""

from hetreg.cli import main

raise SystemExit(main())
