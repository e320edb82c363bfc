"""Finding secrets, and taking them out of whatever is sent, shown or stored."""
