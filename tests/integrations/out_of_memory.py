"""Running out of memory on purpose, while a batch is being added."""


class TooLarge:
    """Stands for the values of five examples, and runs out of memory when they are read."""

    def __len__(self):
        return 5

    def __array__(self, *args, **kwargs):
        raise MemoryError
