"""The list of all reports, and the reports whose answers hold sentences for people."""
