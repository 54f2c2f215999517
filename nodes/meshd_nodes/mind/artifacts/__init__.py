"""Files that a model delivers. They are copied into the Mind's store, and so outlast their Hand."""
