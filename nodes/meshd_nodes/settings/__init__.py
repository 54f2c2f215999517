"""Reading and changing the files that people edit."""
