"""From an origin to a published model: plan it, download it, judge it and publish it."""
