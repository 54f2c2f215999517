"""The code behind each tool, in a file that is named as the tool is.

To add one:

1. Declare its arguments and its reach in `meshd_protocol/tools.py`, and enter it in `TOOLS` there.
2. Write its file here, with a function `tool(context)`. `list_dir.py` is a short example.
3. Add that function to `BUILT_IN` in `built_in.py`.

A tool that reads or writes takes a `path`, and opens `run.verdict.path`, which is the real path
that the policy has allowed. It does so in a thread, and asks `run.guard` about any other path.
"""
