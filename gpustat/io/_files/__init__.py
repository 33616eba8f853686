"""Opening, limiting and writing files, whatever they hold."""
