"""Image files to and from the types in `imaging`. `read.read_study` reads every format."""
