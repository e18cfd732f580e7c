"""Spans and scores in ClickHouse. The queries, the settling and the pruning rules are those of the store on files."""
