"""`Guard` and text mode, as programs call them."""
