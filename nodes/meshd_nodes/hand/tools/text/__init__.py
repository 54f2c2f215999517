"""The formats that tools read: encodings, globs, `.gitignore` files and HTML."""
