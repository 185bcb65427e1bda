"""What a model is to chatproof: its Surface, and its control markers."""
