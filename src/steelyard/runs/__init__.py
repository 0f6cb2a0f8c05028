"""The `--out` folder: writing, resuming, shards, merging and loading."""
