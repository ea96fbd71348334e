"""The command line. Commands import their trainers when they run, so that `--help` is quick."""
