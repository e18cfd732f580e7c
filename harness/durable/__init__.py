"""Tasks that outlive their process: the journal, leases, and what people decide."""
