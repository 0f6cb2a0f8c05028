"""The metric protocol, rows, the record and exact sums.

A batch goes through `stream`: `inputs` reads its keywords, after `staging` if they are on a GPU; `queue` stacks small
ones; a `protocol.Statistic` measures the `batch` into `rows`; and these become `columns` of a `record`, beside those of
`context`. `folding` turns rows into totals, `merging` joins records, and `digest` hashes them.
"""
