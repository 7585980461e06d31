"""Reading and writing: data files, known variables, and the container of a model."""
