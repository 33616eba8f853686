"""The tables and plots that a fit makes on request."""
