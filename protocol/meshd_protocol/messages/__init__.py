"""The records that methods send and return, outside conversations and workflows."""
