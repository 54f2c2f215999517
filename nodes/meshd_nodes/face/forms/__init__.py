"""The forms that start and edit long work, each described once.

`web/forms.py` and `chat/form.py` draw them. To add one, subclass `Form` and list it in `table.py`.
"""
