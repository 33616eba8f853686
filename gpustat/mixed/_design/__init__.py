"""From a formula and a table to records, design matrices and ids."""
