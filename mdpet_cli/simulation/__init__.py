"""Made-up patients, breathing and scanners, with their truth."""
