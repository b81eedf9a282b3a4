"""What the HTTP port serves: the gate, the API and the probes."""
