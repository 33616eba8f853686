"""Resampling schemes, and the resamplers that make new samples for any statistic."""
