"""The model, its result and its file schema, and the batch runner."""
