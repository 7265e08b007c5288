"""Jobs: their sizes, their submission to each provider, and their durable records."""
