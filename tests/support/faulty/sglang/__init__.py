"""A stand-in for SGLang that has faults on demand."""
