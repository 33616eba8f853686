"""ARIMA's kernels. They read a model's orders as they run, so one kernel serves every model."""
