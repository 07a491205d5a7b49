"""Webhooks, archives, and the connectors to eLabFTW and LabKey."""
