"""One module for each command, or group of commands, named as it is typed.

Commands send requests as records: `mesh.send(methods.X, Record(...))`. Importing the records
doubles a command's start-up, so those that scripts call often send plain dicts instead: the modules
`run`, `call`, `cp`, `jobs`, `peers` and `up`.
"""
