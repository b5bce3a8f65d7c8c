"""Files and frames to flat tables of raw cells, whatever their container."""
