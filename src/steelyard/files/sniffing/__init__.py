"""What a table of text does not state, found from its content: the separator, the header and the decimal mark."""
