"""Delimited text, workbooks and Parquet as cells of text, so that one set of rules reads them all.

A format yields parts: lists of rows, or batches of Arrow columns. `rows` leaves out what is not
data, `table` finds the header, and `values` turns columns into numbers, ids and text.
"""
