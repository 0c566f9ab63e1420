"""What the image commands do, from files to files. Each function returns the result that `--json` prints."""
