"""Every request and result of the API, declared once."""
