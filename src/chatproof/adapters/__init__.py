"""The guard inside other programs: Transformers and vLLM."""
