"""How much each method gains, or loses, on a domain without labels."""
