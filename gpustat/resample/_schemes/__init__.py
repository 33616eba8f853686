"""The ways of making new samples from the data. Every statistic sees the same ones."""
