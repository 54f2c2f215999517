"""A turn from its input to its end.

`intake` queues input, `loops` takes it from the queue, `runner` runs one `turn`, and `ending`
closes it, however it went.
"""
