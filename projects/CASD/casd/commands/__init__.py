"""What each `casd` command does: one to a file, with a `run(args)`. cli.py imports only the one in use."""
