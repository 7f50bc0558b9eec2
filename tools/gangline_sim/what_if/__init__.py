"""A log's real arrivals and run times, decided again under changed policy or nodes."""
