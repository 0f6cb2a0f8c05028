"""One module a command. Each defines `command` and its `EXAMPLES`, and imports what is slow to load only when run."""
