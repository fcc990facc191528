"""The local page of ``ovmem ui``: templates on Starlette, over the same services as the tools."""
