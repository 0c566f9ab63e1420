"""One module per subcommand, each with a function `command` that reads options, calls the library and prints.

Library modules are imported inside `command`, so that `--help` answers at once.
"""
