"""The rows of a data set: their source, batches, ranks, blocks and replicates."""
