"""The source behind `amr.crawl`."""
