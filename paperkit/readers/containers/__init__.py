"""Archives, CSV, JSON, Parquet, workbooks and frames to flat tables of raw cells."""
