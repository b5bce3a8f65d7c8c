"""Files to an EventLog: reading, times, field kinds, sessions, labels and the simulator."""
