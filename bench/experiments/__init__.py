"""The experiments of the ODIN and POLCA Net papers. docs/papers.md has their results."""
