"""Memory records: usage by component, and a ledger of blocks."""
