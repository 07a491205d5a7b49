"""The one formula language: parsing, simplifying and differentiating."""
