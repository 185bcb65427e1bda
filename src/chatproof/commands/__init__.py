"""One module for each operation, shared by the command line and the Python API. None of them prints."""
