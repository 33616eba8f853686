"""From replicates to intervals and p-values."""
