"""`read_events` and its `EventLog`: one row an event, in sessions and partitions. And the simulator."""
