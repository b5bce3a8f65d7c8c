"""Files to typed tables: containers, layouts, columns, times, field kinds, settings and public logs."""
