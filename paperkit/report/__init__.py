"""Results to files: figures, tables, the manifest and the page that shows them all."""
