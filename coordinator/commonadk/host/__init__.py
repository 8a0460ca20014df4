"""`commonadk worker`: starts ordinary workers on this machine for a coordinator on another, and relays."""
