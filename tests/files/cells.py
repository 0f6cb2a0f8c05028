def rows_of(table):
    """Every cell as text, by row."""
    columns = [table.column(number + 1).texts() for number in range(len(table.names))]
    return [list(row) for row in zip(*columns, strict=True)]


def spelled(labels):
    """The name of each row's label."""
    return [labels.names[code] for code in labels.codes]
