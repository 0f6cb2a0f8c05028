"""From the keywords of `update` to batches, with their buffering on the host and on a device."""
